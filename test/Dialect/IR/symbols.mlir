// RUN: diecast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a diecast.param @w for argument 0}}
func.func @f(%w: tensor<4xf32> {diecast.param = @w}) attributes {diecast.stage = "diecast-import"} {
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{calls @nowhere, which is not a function}}
  diecast.dispatch @nowhere() into()
  return
}

// -----

func.func @f(%e: tensor<4xf32>) {
  // expected-error @+1 {{needs a func.func of one block and type '(tensor<4xf32>) -> tensor<4xf32>', found '() -> ()'}}
  %y = diecast.dispatch @kernel() into(%e) -> tensor<4xf32>
  return
}
func.func private @kernel() {
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{calls @kernels::@nowhere, which is not a function}}
  diecast.launch [@kernels::@gemm, @kernels::@nowhere] blocks(%n, %n) () into()
  return
}
module @kernels {
  func.func private @gemm()
}

// -----

func.func @f(%n: index, %w: !diecast.stored<4, bf16>) {
  // expected-error @+1 {{needs one count of reads for each parameter}}
  diecast.launch [@f] blocks(%n) () reading(%n, %n of %w : !diecast.stored<4, bf16>) into()
  return
}
