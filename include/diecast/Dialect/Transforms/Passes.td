// The passes that take a model from linalg to a schedule of dispatches.

#ifndef DIECAST_DIALECT_TRANSFORMS_PASSES_TD
#define DIECAST_DIALECT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Diecast_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::diecast::DiecastDialect",
    "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect",
  ];
}

def ImportPass : Diecast_Pass<"diecast-import"> {
  let summary = "Find a model's parameters and classify their uses";
  let description = [{
    Needs upstream IR on tensors. Inlines calls into the entry functions, gives
    each parameter and buffer one `diecast.param`, which all entries share, and
    puts a `diecast.use` before each of its consumers. Transposes, broadcasts,
    reshapes, static slices and casts are not consumers: each use gets its own
    copy of them. Other functions stay as they are, and can be imported later.

    A parameter is an argument that `diecast.param`, `params` or its location
    names, an argument in fp8, an immutable `ml_program.global`, or a constant
    that is a weight, a table or a bias, or that `weights` holds.

    ```mlir
    %y = linalg.matmul ins(%x, %w : ...)
    ```

    becomes

    ```mlir
    %u = diecast.use 0 weight %w compute f32 output f32 : tensor<32x64xf32>
    %y = linalg.matmul ins(%x, %u : ...)
    ```
  }];
  let options = [
    Option<"entry", "entry", "std::string", "",
           "The functions to compile, with commas between them; all public ones by default">,
    Option<"params", "params", "std::string", "",
           "Which arguments are parameters, as in 1:fc.weight,2:fc.bias">,
    Option<"weights", "weights", "std::string", "",
           "A checkpoint, whose names go to the constants with its values">,
  ];
}

def ApplyPolicyPass : Diecast_Pass<"diecast-apply-policy"> {
  let summary = "Record a policy's decisions in the IR";
  let description = [{
    Needs `diecast-import`. Sets the formats of each `diecast.param`, the dtypes
    and unit of each `diecast.use`, and on each `diecast.mark` whether its op is
    one of attention's contractions or runs in fp32. Lists units and warnings on
    the module, for reports. Backward ops follow their forward ones, and the
    gradients of frozen parameters are dropped. No other pass reads the policy.

    All the imported entry functions are one model to the policy. A parameter
    that an earlier run has decided must get the same formats again.

    ```mlir
    %u = diecast.use 0 weight %w compute bf16 output bf16 {module = "fc", unit = "fc"} : ...
    ```
  }];
  let options = [
    Option<"policy", "policy", "std::string", "",
           "The policy file; without one, every dtype stays as in the graph">,
    Option<"text", "text", "std::string", "",
           "The policy itself; `policy` then only names it in messages">,
  ];
}

def LayerwiseCastPass : Diecast_Pass<"diecast-layerwise-cast"> {
  let summary = "Give parameters their stored types, and cast them in units";
  let description = [{
    Needs `diecast-apply-policy`. Floating-point parameters become
    `!diecast.stored` arguments, and every rounding that the policy implies
    becomes an op, inside `diecast.unit` regions. No `diecast.use` or
    `diecast.mark` is left.

    ```mlir
    %y = diecast.unit "fc" compute bf16 -> tensor<?x64xf32> {
      %w = diecast.cast weight %s : !diecast.stored<32x64, fp8_e4m3> -> tensor<32x64xbf16>
      %a = diecast.round %x : tensor<?x32xf32> -> tensor<?x32xbf16>
      %sum = linalg.matmul ins(%a, %w : ...) outs(%zero : tensor<?x64xf32>)
      %out = diecast.round %sum : tensor<?x64xf32> -> tensor<?x64xbf16>
      %r = diecast.round %out : tensor<?x64xbf16> -> tensor<?x64xf32>
      diecast.yield %r : tensor<?x64xf32>
    }
    ```
  }];
}

def ShardPass : Diecast_Pass<"diecast-shard"> {
  let summary = "Shard parameters by rows, with one gather for each group";
  let description = [{
    Needs `diecast-layerwise-cast`. Dissolves the units. Unless the policy says
    otherwise, each repeated block (`layers.0`, `layers.1`) is a group, and the
    other parameters form one more. A gather starts one group ahead of its first
    use and is released after its last. Buffers and scalars stay whole.

    With gradients, a group may be released after the forward pass and gathered
    again, MXFP8 weights get column-wise data, and each group has one
    reduce-scatter for each reduce dtype.

    ```mlir
    %t = diecast.gather_start "layers.0" %s : !diecast.stored<32x64, fp8_e4m3, shard>
    %g = diecast.gather_wait %t : !diecast.stored<32x64, fp8_e4m3>
    %w = diecast.cast weight %g {unit = "layers.0.fc"} : ...
    diecast.release %t
    ```
  }];
  let options = [
    Option<"ranks", "ranks", "int64_t", "1",
           "How many ranks run the model by default">,
  ];
}

def FusePass : Diecast_Pass<"diecast-fuse"> {
  let summary = "Fuse casts into the contractions and lookups that use them";
  let description = [{
    Needs `diecast-shard`. A weight's cast, its views, the contraction, its bias
    and its roundings become one `diecast.fused_gemm`, and an embedding's cast
    becomes a `diecast.lookup`. A weight or embedding that stays a cast gets an
    `unfused` attribute and a missed remark that say why.

    ```mlir
    %r = diecast.fused_gemm %x, %g axis 0 offsets [0, 0] compute bf16 output bf16 into %e : ...
    ```
  }];
  let options = [
    Option<"inControlFlow", "in-control-flow", "bool", "false",
           "Also fuse inside scf ops, which only diecast-lower-to-host can lower">,
  ];
}

include "diecast/Dialect/Transforms/SchedulePasses.td"

#endif // DIECAST_DIALECT_TRANSFORMS_PASSES_TD
