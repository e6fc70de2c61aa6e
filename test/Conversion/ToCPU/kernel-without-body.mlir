// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-cpu
// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu

func.func @declared() attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{needs a func.func of one block}}
  diecast.dispatch @kernel() into()
  return
}
func.func private @kernel()

// -----

func.func @nested() attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{cannot lower the kernel @library::@kernel, which is in a nested module; define it on tensors}}
  diecast.dispatch @library::@kernel() into()
  return
}
module @library {
  func.func nested @kernel()
}
