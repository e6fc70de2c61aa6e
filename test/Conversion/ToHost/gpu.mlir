// RUN: diecast-opt %s --diecast-host-pipeline=target=sm_90a --allow-unregistered-dialect \
// RUN:   --mlir-pass-statistics 2> %t | mlir-opt --allow-unregistered-dialect | FileCheck %s
// RUN: FileCheck %s --check-prefix=COUNTS < %t

// Products of one shape share a function, and of one tensor share its rounding. The host's op stays.

// COUNTS:      diecast-lower-to-host
// COUNTS-NEXT:   (S) 3 products
// COUNTS-NEXT:   (S) {{[2-9]}} kernels

// CHECK:       module attributes {gpu.container_module}
// CHECK-LABEL: func.func @forward(
// CHECK-SAME:    %[[Q:[^:]*]]: tensor<64x64xi8> {diecast.data = "q", diecast.format = "fp8_e4m3:channel"}
// CHECK-SAME:    tensor<1x64xf32> {diecast.scales = "q"}
// CHECK:         %[[NARROW:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<?x64xbf16>)
// CHECK:         %[[X:.*]] = bufferization.to_buffer %[[NARROW]] read_only
// CHECK:         %[[OUT:.*]] = memref.alloc
// CHECK:         %[[W:.*]] = bufferization.to_buffer %[[Q]] read_only
// CHECK:         call @diecast_gemm0(%[[X]], %[[OUT]], %[[W]],
// CHECK:         bufferization.to_tensor %[[OUT]] restrict writable
// CHECK:         bufferization.to_buffer %[[NARROW]] read_only
// CHECK:         call @diecast_gemm0(
// CHECK:         "host.mix"
// CHECK:         call @diecast_gemm0(

// CHECK-LABEL: func.func private @diecast_gemm0(
// CHECK-SAME:    no_inline
// CHECK-COUNT-3: call @diecastHostGetReadable
// CHECK:         scf.if
// CHECK:           call @diecastHostPrepareLaunch
// CHECK:           gpu.launch_func @diecast_kernels::@gemm16_0 {{.*}} args(%{{.*}} : i64, %arg1 : memref<?x64xf32>,
// CHECK-SAME:        %arg0 : memref<?x64xbf16>, %arg2 : memref<64x64xi8>, %arg3 : memref<1x64xf32>)
// CHECK:         } else {
// CHECK:           scf.if
// CHECK:             gpu.launch_func

// CHECK:       gpu.module @diecast_kernels [#nvvm.target<O = 3, chip = "sm_90a"
// CHECK:         gpu.func @gemm16_0({{.*}}: memref<?x64xbf16>, {{.*}} kernel
// CHECK:           wgmma.mma_async
!x = tensor<?x64xf32>
!w = tensor<64x64xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'fp8_e4m3:channel', compute: bf16}]}"} {
  func.func @forward(%x: !x, %q: !w {diecast.param = "q"}, %k: !w {diecast.param = "k"}, %o: !w {diecast.param = "o"}) -> !x {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %m = tensor.dim %x, %c0 : !x
    %e = tensor.empty(%m) : !x
    %z = linalg.fill ins(%zero : f32) outs(%e : !x) -> !x
    %a = linalg.matmul ins(%x, %q : !x, !w) outs(%z : !x) -> !x
    %b = linalg.matmul ins(%x, %k : !x, !w) outs(%z : !x) -> !x
    %c = "host.mix"(%a, %b) : (!x, !x) -> !x
    %y = linalg.matmul ins(%c, %o : !x, !w) outs(%z : !x) -> !x
    return %y : !x
  }
}
