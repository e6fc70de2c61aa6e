// Upstream's own GPU ops, with no Diecast op, on libDiecastHostRuntime and the simulator.

// RUN: mlir-opt %s --nvvm-attach-target=chip=sm_80 --convert-gpu-to-nvvm --gpu-to-llvm \
// RUN:   --reconcile-unrealized-casts --gpu-module-to-binary=format=isa \
// RUN:   | env DIECAST_SIMULATE=sm_80 %run | FileCheck %s

// CHECK: [3, 5, 7, 9]
// CHECK: [4, 7, 10, 13]
!v = memref<4xf32>
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @add(%from: !v, %to: !v) kernel {
      %i = gpu.thread_id x
      %a = memref.load %from[%i] : !v
      %b = memref.load %to[%i] : !v
      %sum = arith.addf %a, %b : f32
      memref.store %sum, %to[%i] : !v
      gpu.return
    }
  }
  memref.global "private" @counts : !v = dense<[1.0, 2.0, 3.0, 4.0]>

  func.func @main() {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %one = arith.constant 1.0 : f32
    gpu.set_default_device %c0
    %counts = memref.get_global @counts : !v
    %registered = memref.cast %counts : !v to memref<*xf32>
    gpu.host_register %registered : memref<*xf32>
    %result = memref.alloca() : !v
    %shared = gpu.alloc host_shared () : !v

    %first = gpu.wait async
    %sums, %allocated = gpu.alloc async [%first] () : !v
    %set = gpu.memset async [%allocated] %sums, %one : !v, f32
    %once = gpu.launch_func async [%set] @kernels::@add blocks in (%c1, %c1, %c1)
        threads in (%c4, %c1, %c1) args(%counts : !v, %sums : !v)
    %second = gpu.wait async [%once]
    %twice = gpu.launch_func async [%second] @kernels::@add blocks in (%c1, %c1, %c1)
        threads in (%c4, %c1, %c1) args(%counts : !v, %sums : !v)
    %copied = gpu.memcpy async [%twice] %result, %sums : !v, !v
    %kept = gpu.memcpy async [%copied] %shared, %sums : !v, !v
    %freed = gpu.dealloc async [%kept] %sums : !v
    gpu.wait [%freed]
    %printed = memref.cast %result : !v to memref<*xf32>
    call @printMemrefF32(%printed) : (memref<*xf32>) -> ()

    gpu.launch_func @kernels::@add blocks in (%c1, %c1, %c1) threads in (%c4, %c1, %c1)
        args(%counts : !v, %shared : !v)
    gpu.host_unregister %registered : memref<*xf32>
    %managed = memref.cast %shared : !v to memref<*xf32>
    call @printMemrefF32(%managed) : (memref<*xf32>) -> ()
    return
  }
  func.func private @printMemrefF32(memref<*xf32>)
}
