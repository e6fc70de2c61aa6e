// An op that can fail the run is not dropped, merged or hoisted. Its neighbour
// that cannot fail shows that each pass would otherwise act.

// RUN: diecast-opt %s --canonicalize | FileCheck %s --check-prefix=UNUSED
// RUN: diecast-opt %s --cse | FileCheck %s --check-prefix=TWICE
// RUN: diecast-opt %s --loop-invariant-code-motion | FileCheck %s --check-prefix=LOOP

!x = tensor<2x4xf32>
!ids = tensor<2xi64>
!table = !diecast.stored<4x4, fp32>
!stack = !diecast.stored<3x4x4, bf16>

// UNUSED-LABEL: @unused
// UNUSED-NEXT: diecast.encode
// UNUSED-NEXT: diecast.lookup
// UNUSED-NEXT: diecast.update
// UNUSED-NEXT: diecast.fused_gemm %arg0, %arg3[%arg1]
// UNUSED-NEXT: diecast.dispatch
// UNUSED-NEXT: diecast.launch
// UNUSED-NEXT: return
func.func @unused(%x: !x, %ids: !ids, %w: !table, %s: !stack, %n: index) {
  %0 = diecast.encode %w : !table -> !diecast.stored<4x4, fp16>
  %1 = diecast.lookup %w[%ids] into %x : !table, !ids -> !x
  %2 = diecast.update %x into %x axis 0 at %n : !x into !x
  %3 = diecast.fused_gemm %x, %s[%ids] axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !stack, !ids -> !x
  %4 = diecast.dispatch @kernel() into(%x) -> !x
  %5 = diecast.launch [@kernel] blocks(%n) () into(%x) -> !x
  %6 = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !table -> !x
  return
}

// TWICE-LABEL: @twice
// TWICE-COUNT-2: diecast.lookup
// TWICE-COUNT-2: diecast.fused_gemm %arg0, %arg3[%arg1]
// TWICE-COUNT-2: diecast.mark
// TWICE-NEXT: diecast.fused_gemm %arg0, %arg2 axis
// TWICE-NEXT: return
func.func @twice(%x: !x, %ids: !ids, %w: !table, %s: !stack) -> (!x, !x, !x, !x, !x, !x, !x, !x) {
  %0 = diecast.lookup %w[%ids] into %x : !table, !ids -> !x
  %1 = diecast.lookup %w[%ids] into %x : !table, !ids -> !x
  %2 = diecast.fused_gemm %x, %s[%ids] axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !stack, !ids -> !x
  %3 = diecast.fused_gemm %x, %s[%ids] axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !stack, !ids -> !x
  %4 = diecast.mark %x : !x
  %5 = diecast.mark %x : !x
  %6 = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !table -> !x
  %7 = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !table -> !x
  return %0, %1, %2, %3, %4, %5, %6, %7 : !x, !x, !x, !x, !x, !x, !x, !x
}

// LOOP-LABEL: @loop
// LOOP-NEXT: diecast.round
// LOOP-NEXT: scf.for
// LOOP-NEXT: diecast.encode
// LOOP-NEXT: diecast.lookup
// LOOP-NEXT: diecast.update
// LOOP-NEXT: diecast.fused_gemm
// LOOP-NEXT: diecast.dispatch
// LOOP-NEXT: diecast.launch
func.func @loop(%x: !x, %ids: !ids, %w: !table, %s: !stack, %from: index, %n: index) {
  scf.for %i = %from to %n step %n {
    %0 = diecast.encode %w : !table -> !diecast.stored<4x4, fp16>
    %1 = diecast.lookup %w[%ids] into %x : !table, !ids -> !x
    %2 = diecast.update %x into %x axis 0 at %n : !x into !x
    %3 = diecast.fused_gemm %x, %s[%ids] axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !stack, !ids -> !x
    %4 = diecast.dispatch @kernel() into(%x) -> !x
    %5 = diecast.launch [@kernel] blocks(%n) () into(%x) -> !x
    %6 = diecast.round %x : !x -> tensor<2x4xbf16>
  }
  return
}

func.func private @kernel(%x: !x) -> !x {
  return %x : !x
}
