// RUN: diecast-opt %s --load-dialect-plugin=%host --diecast-lower-to-gpu --verify-diagnostics

// A row of the table of formats is refused until the kernels learn to read it.

func.func @f(%w: !host.int4) -> tensor<4x32xf32> attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @+1 {{no GPU kernel reads the format int4:channel}}
  %y = diecast.cast other %w {unit = "u"} : !host.int4 -> tensor<4x32xf32>
  return %y : tensor<4x32xf32>
}
