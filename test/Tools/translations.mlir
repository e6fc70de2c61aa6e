// RUN: diecast-opt %s --gpu-lower-to-nvvm-pipeline="cubin-chip=sm_80 cubin-features=+ptx80 cubin-format=isa" | FileCheck %s
// RUN: diecast-opt %s --convert-gpu-to-nvvm --nvvm-attach-target=chip=sm_80 --gpu-module-to-binary=format=isa | FileCheck %s

// diecast-opt can serialise GPU modules, as mlir-opt can.

// CHECK: gpu.binary @device {{.*}}.target sm_80{{.*}}.entry nothing
module attributes {gpu.container_module} {
  gpu.module @device {
    gpu.func @nothing() kernel { gpu.return }
  }
}
