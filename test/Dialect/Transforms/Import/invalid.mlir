// RUN: diecast-opt %s --split-input-file --diecast-import --verify-diagnostics

// expected-error @+1 {{expected a static shape for parameter 'w'}}
func.func @f(%w: tensor<?xf32> {diecast.param = "w"}) { return }

// -----

func.func @f(%a: tensor<2xf32> {diecast.param = "w"},
             // expected-error @+1 {{found the parameter name 'w' twice}}
             %b: tensor<2xf32> {diecast.param = "v", diecast.aliases = ["w"]}) { return }

// -----

// expected-error @+1 {{found the input name 'input1' twice}}
func.func @f(%a: tensor<2xf32> {diecast.input = "input1"}, %b: tensor<2xf32>) { return }

// -----

// expected-error @+1 {{can be only one of diecast.param, diecast.buffer, diecast.input and diecast.state}}
func.func @f(%a: tensor<2xf32> {diecast.param = "w", diecast.input = "x"}) { return }

// -----

// expected-error @+1 {{expected parameter 'w' to be a ranked tensor}}
func.func @f(%a: memref<2xf32> {diecast.param = "w"}) { return }

// -----

// expected-error @+1 {{expected a result with diecast.state = "cache"}}
func.func @f(%a: tensor<2xf32> {diecast.state = "cache"}) { return }

// -----

// expected-error @+1 {{expected an argument of 'tensor<3xf32>' with diecast.state = "cache"}}
func.func @f(%a: tensor<2xf32> {diecast.state = "cache"}, %b: tensor<3xf32>)
    -> (tensor<3xf32> {diecast.state = "cache"}) { return %b : tensor<3xf32> }

// -----

// expected-error @+1 {{result 0 can be only one of}}
func.func @f(%a: tensor<2xf32> {diecast.state = "cache"})
    -> (tensor<2xf32> {diecast.state = "cache", diecast.output = "y"}) { return %a : tensor<2xf32> }

// -----

// expected-error @+1 {{has branches, which are unsupported}}
func.func @f() {
  cf.br ^next
^next:
  return
}

// -----

// expected-error @+1 {{can call it, and not by recursion}}
func.func @f() {
  // expected-note @+1 {{it is used here}}
  call @f() : () -> ()
  return
}

// -----

// expected-error @+1 {{expected upstream IR, but this IR comes from diecast-shard}}
func.func @f() attributes {diecast.stage = "diecast-shard"} { return }

// -----

func.func @f(%x: tensor<2xi64>) {
  // expected-error @+1 {{expected a softmax of floats}}
  %y = linalg.softmax dimension(0) ins(%x : tensor<2xi64>) outs(%x : tensor<2xi64>) -> tensor<2xi64>
  return
}

// -----

// expected-error @+1 {{expected a public function, found none}}
module {}

// -----

// expected-error @+1 {{expected a name for this parameter, found an empty string}}
func.func @f(%a: tensor<2xf32> {diecast.param = ""}) { return }

// -----

// expected-error @+1 {{expected result 0 to be a ranked tensor}}
func.func @f(%a: tensor<f32> {diecast.param = "a"}) -> (f32 {diecast.grad = "a"}) {
  %r = tensor.extract %a[] : tensor<f32>
  return %r : f32
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @+1 {{expected upstream IR, found diecast.round}}
  %y = diecast.round %x : tensor<2xf32> -> tensor<2xbf16>
  return
}
