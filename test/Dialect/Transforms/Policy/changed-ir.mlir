// RUN: diecast-opt %s --diecast-apply-policy --verify-diagnostics

// No rule could select an op that another pass has left without a scope.

!t = tensor<4xbf16>
func.func @decomposed_op(%x: !t) -> !t attributes {diecast.stage = "diecast-import"} {
  // expected-error @+1 {{expected a diecast.mark after this 'linalg.exp', for its scope and dtypes}}
  %e = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %y = linalg.div ins(%e, %x : !t, !t) outs(%x : !t) -> !t
  %m = diecast.mark %y {scope = "attn"} : !t
  return %m : !t
}
