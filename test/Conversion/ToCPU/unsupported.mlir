// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-cpu

func.func @no_lowering() attributes {diecast.stage = "diecast-schedule"} {
  diecast.dispatch @kernel() into()
  return
}
func.func private @kernel() {
  // expected-error @below {{unsupported op 'gpu.lane_id': it has no CPU lowering}}
  %lane = gpu.lane_id
  %holds = arith.index_cast %lane : index to i1
  cf.assert %holds, "is no odd lane"
  return
}

// -----

!t = tensor<4xf32>
func.func @no_buffers(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%x) -> !t
  return %y : !t
}
func.func private @kernel(%x: !t, %e: !t) -> !t {
  // expected-error @below {{op was not bufferized}}
  %y = tosa.abs %x : (!t) -> !t
  return %y : !t
}

// -----

// Branches cannot stand in a region of one block.

func.func @no_branches(%n: index) attributes {diecast.stage = "diecast-schedule"} {
  diecast.dispatch @kernel() sizes(%n) into()
  return
}
func.func private @kernel(%n: index) {
  // expected-error @below {{expects region #0 to have 0 or 1 blocks}}
  memref.alloca_scope {
    %flags = memref.alloca(%n) : memref<?xi1>
    %holds = memref.load %flags[%n] : memref<?xi1>
    scf.if %holds {
      %also = arith.index_cast %n : index to i1
      cf.assert %also, "is even"
    }
  }
  %last = arith.index_cast %n : index to i1
  cf.assert %last, "is even"
  return
}
