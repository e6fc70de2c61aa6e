// The ops of the diecast dialect, in the order in which passes introduce them.

#ifndef DIECAST_DIALECT_IR_OPS_TD
#define DIECAST_DIALECT_IR_OPS_TD

include "diecast/Dialect/IR/Base.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Diecast_ParamOp : Diecast_Op<"param", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares a parameter or buffer that entry functions share";
  let description = [{
    The tensor itself is an argument of each entry function that reads it, which
    refers to this symbol. `type` is its type in the source graph, and
    `channels` are the axes that index its output features. The formats are set
    by `diecast-apply-policy`; only an fp32, bf16 or fp16 tensor can have them.
    So are `group` and `stays_gathered`, which are the policy's `group` and its
    `reshard: false`, and `rules`, which tells reports where each choice is from.

    The symbol is the tensor's name in checkpoints. A `#` is added to it if a
    function has that name too.

    ```mlir
    diecast.param @fc.weight : tensor<64x32xf32> channels [0]
        storage<fp8_e4m3:channel> gather<fp8_e4m3:channel> reduce<fp32> wire<bf16> frozen
    func.func @decode(%w: tensor<64x32xf32> {diecast.param = @fc.weight})
    ```
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    TypeAttrOf<AnyStaticShapeTensor>:$type,
    DenseI64ArrayAttr:$channels,
    OptionalAttr<Diecast_FormatAttr>:$storage,
    OptionalAttr<Diecast_FormatAttr>:$gather,
    OptionalAttr<Diecast_FormatAttr>:$reduce,
    OptionalAttr<Diecast_FormatAttr>:$wire,
    UnitAttr:$frozen,
    UnitAttr:$fail_on_overflow,
    OptionalAttr<StrAttr>:$group,
    UnitAttr:$stays_gathered,
    OptionalAttr<Diecast_RulesAttr>:$rules);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$symbol, "::mlir::RankedTensorType":$type,
                                 "::llvm::ArrayRef<int64_t>":$channels)>];
  let assemblyFormat = [{
    custom<ParamSymbol>($sym_name) `:` $type `channels` $channels
    (`storage` `` $storage^)? (`gather` `` $gather^)? (`reduce` `` $reduce^)?
    (`wire` `` $wire^)? (`frozen` $frozen^)? (`fail_on_overflow` $fail_on_overflow^)?
    (`group` $group^)? (`stays_gathered` $stays_gathered^)? attr-dict
  }];
  let hasVerifier = 1;
  let useCustomPropertiesEncoding = 1;
  let extraClassDeclaration = [{
    /// The symbol for the tensor `name`, which nothing else in `symbols` has.
    static ::mlir::StringAttr chooseSymbol(::mlir::StringAttr name,
                                           const ::mlir::SymbolTable &symbols);
    /// The name in checkpoints of the tensor that has `symbol`.
    static ::mlir::StringAttr getTensorName(::mlir::StringAttr symbol);
    ::mlir::StringAttr getTensorName() { return getTensorName(getSymNameAttr()); }
    /// This tensor in one of its formats.
    Encoding getEncoding(FormatAttr format);
  }];
}

def Diecast_UseOp : Diecast_Op<"use", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Marks one use of a parameter or buffer";
  let description = [{
    Returns its operand. The result reaches exactly one consumer, through views
    that serve nothing else, so each use can have its own dtypes. `id` is unique
    in the module, and stays with the op that the use becomes. `compute` and
    `output` are the graph's until `diecast-apply-policy` sets them, together
    with `module`, `unit` and `rules`. A bias names the use of its `weight`. A
    backward use of a weight has `channels`, the axes that its contraction does
    not sum over, if they are not the parameter's.

    ```mlir
    %u = diecast.use 0 weight %w compute bf16 output f32 {unit = "fc"} : tensor<64x32xf32>
    ```
  }];
  let arguments = (ins
    AnyStaticShapeTensor:$source,
    I64Attr:$id,
    Diecast_KindAttr:$kind,
    TypeAttr:$compute,
    TypeAttr:$output,
    OptionalAttr<I64Attr>:$weight,
    OptionalAttr<StrAttr>:$module,
    OptionalAttr<StrAttr>:$unit,
    OptionalAttr<DenseI64ArrayAttr>:$channels,
    OptionalAttr<Diecast_RulesAttr>:$rules);
  let results = (outs AnyStaticShapeTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$source, "int64_t":$id, "Kind":$kind,
      "::mlir::Type":$compute, "::mlir::Type":$output, "::mlir::IntegerAttr":$weight)>];
  let useCustomPropertiesEncoding = 1;
  let assemblyFormat = [{
    $id $kind $source `compute` $compute `output` $output attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Diecast_MarkOp : Diecast_Op<"mark", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Holds what is known of the upstream op that gives a value";
  let description = [{
    Returns its operand. From `diecast-import` to `diecast-layerwise-cast`, one
    follows each op that computes. An upstream rewrite that replaces the op drops
    its attributes, but leaves the mark. Nor can it fuse two ops across a mark,
    which would move the place where a policy rounds. A mark declares no effects,
    so upstream takes it to have any, and never merges or moves one.

    `scope` and `functions` are the front end's `diecast.scope` and
    `diecast.functions`. `diecast-apply-policy` adds `fp32_math` where `math`
    selects the op. To a contraction of two activations it may add a role, the
    path of a unit and, if a rule chose one, the `compute` dtype of the operands.

    | role | the contraction is | its sums are |
    |---|---|---|
    | `scores` | QK^T | kept in fp32 |
    | `attention` | PV, or one of attention's backward products | rounded to `compute` |
    | `weight_gradient` | dW = dY' X | kept in fp32 |

    ```mlir
    %s = linalg.matmul ins(%q, %k : ...)
    %m = diecast.mark %s scores "attn" compute bf16 {scope = "attn"} : tensor<8x8xf32>
    ```
  }];
  let arguments = (ins
    AnyType:$source,
    OptionalAttr<StrAttr>:$scope,
    OptionalAttr<StrArrayAttr>:$functions,
    OptionalAttr<Diecast_RoleAttr>:$role,
    OptionalAttr<StrAttr>:$unit,
    OptionalAttr<Diecast_FloatAttr>:$compute,
    UnitAttr:$fp32_math);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $source ($role^ $unit)? (`compute` $compute^)? (`fp32_math` $fp32_math^)?
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether a policy could change what `op` computes.
    static bool isNeededFor(::mlir::Operation *op);
    /// Puts a mark between each used result of `op` and its users.
    static void placeAfter(::mlir::Operation *op, const Properties &properties);
  }];
}

def Diecast_PickOp : Diecast_Op<"pick", [NoMemoryEffect,
    AllElementTypesMatch<["stack", "result"]>,
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>]> {
  let summary = "Picks matrices from a stack of experts";
  let description = [{
    Matrix i of the result is matrix `numbers[i]` of the stack. It counts as a
    view, so a stack that reaches a contraction through it is a weight.

    ```mlir
    %p = diecast.pick %u[%ids] : tensor<8x64x32xf32>, tensor<?xi64> -> tensor<?x64x32xf32>
    ```
  }];
  let arguments = (ins 3DTensorOf<[Diecast_Float]>:$stack, 1DTensorOf<[I64]>:$numbers);
  let results = (outs 3DTensorOf<[Diecast_Float]>:$result);
  let assemblyFormat = [{
    $stack `[` $numbers `]` attr-dict `:` type($stack) `,` type($numbers) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Diecast_UnitOp : Diecast_Op<"unit", [RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Holds ops that share one dtype decision";
  let description = [{
    Runs its block once. A parameter is wide only inside its unit: a weight's
    cast cannot be yielded. `compute` is the policy's. Every contraction in the
    unit, at any depth, multiplies in that dtype, and every weight is cast to it.
    A unit without `compute` holds neither.

    A product of two dtypes counts as fp32, which holds both, so a weight may be
    narrower than the fp32 contraction that it reaches. Where the contractions
    of one module differ, it gives several units of the same `path`. In a loop
    those nest, and the innermost one counts.

    ```mlir
    %y = diecast.unit "attn" attention compute bf16 -> tensor<?x64xf32> {
      %w = diecast.cast weight %s : !diecast.stored<64x64, fp8_e4m3> -> tensor<64x64xbf16>
      %r = linalg.matmul ins(%x, %w : ...) outs(...)
      diecast.yield %r : tensor<?x64xf32>
    }
    ```
  }];
  let arguments = (ins
    StrAttr:$path,
    UnitAttr:$attention,
    OptionalAttr<Diecast_FloatAttr>:$compute);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $path (`attention` $attention^)? (`compute` $compute^)?
    (`->` type($results)^)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The dtype in which `op` multiplies, or null if it is no contraction.
    static ::mlir::Type getContractionType(::mlir::Operation *op);
    /// The first contraction or cast of a weight that breaks `compute`, or null.
    ::mlir::Operation *findMismatch();
    /// Replaces this op by its block. Each cast keeps the unit's path.
    void dissolve();
  }];
}

def Diecast_YieldOp : Diecast_Op<"yield", [Pure, Terminator, ReturnLike,
    ParentOneOf<["UnitOp", "MergedGemmOp"]>]> {
  let summary = "Gives the results of a unit or a merged GEMM";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ /* no operands */ }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Diecast_CastOp : Diecast_Op<"cast", [Pure]> {
  let summary = "Decodes a stored parameter into a tensor";
  let description = [{
    Decodes every value to fp32 and rounds it once to the result's dtype. It
    must lie in a `diecast.unit` or, once units are dissolved, name its `unit`.
    `unfused` says why `diecast-fuse` left it. `channels` are those of its use,
    until `diecast-shard` has given it data with scales along them.

    ```mlir
    %w = diecast.cast weight %s : !diecast.stored<64x32, fp8_e4m3> -> tensor<64x32xbf16>
    ```
  }];
  let arguments = (ins
    Diecast_Whole:$source,
    Diecast_KindAttr:$kind,
    OptionalAttr<I64Attr>:$use,
    OptionalAttr<StrAttr>:$unit,
    OptionalAttr<StrAttr>:$unfused,
    OptionalAttr<DenseI64ArrayAttr>:$channels);
  let useCustomPropertiesEncoding = 1;
  let results = (outs Diecast_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $source attr-dict `:` qualified(type($source)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Diecast_RoundOp : Diecast_Op<"round", [Pure, SameOperandsAndResultShape]
    # ElementwiseMappable.traits> {
  let summary = "Converts floats, rounding once to nearest even";
  let description = [{
    Keeps subnormals and NaN, and overflows to infinity; to a wider dtype it is
    exact. Unlike `arith.truncf`, no upstream pass can merge or drop it.

    ```mlir
    %a = diecast.round %x : tensor<?x32xf32> -> tensor<?x32xbf16>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Diecast_Float, Diecast_FloatTensor]>:$source);
  let results = (outs AnyTypeOf<[Diecast_Float, Diecast_FloatTensor]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasFolder = 1;
}

def Diecast_EncodeOp : Diecast_Op<"encode", [Diecast_CanFail]> {
  let summary = "Re-encodes a stored parameter in its gather format";
  let description = [{
    Each rank encodes its own rows before they are sent. The runtime keeps the
    result for as long as the weights stay the same. A value that the format
    cannot hold may fail the run.

    ```mlir
    %e = diecast.encode %s : !diecast.stored<64x32, fp32, shard> -> !diecast.stored<64x32, bf16, shard>
    ```
  }];
  let arguments = (ins Diecast_StoredType:$source);
  let results = (outs Diecast_StoredType:$result);
  let assemblyFormat = [{
    $source attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Diecast_GatherStartOp : Diecast_Op<"gather_start", [MemoryEffects<[MemWrite]>]> {
  let summary = "Starts the one all-gather of a group";
  let description = [{
    The shards travel packed in one buffer, whatever their formats. The token
    must be waited for once, and then released once.

    ```mlir
    %t = diecast.gather_start "layers.0" %s : !diecast.stored<64x32, bf16, shard>
    ```
  }];
  let arguments = (ins StrAttr:$group, Variadic<Diecast_Shard>:$shards);
  let results = (outs Diecast_TokenType:$token);
  let assemblyFormat = "$group $shards attr-dict `:` type($shards)";
  let hasVerifier = 1;
}

def Diecast_GatherWaitOp : Diecast_Op<"gather_wait", [MemoryEffects<[MemWrite]>]> {
  let summary = "Waits for a group's all-gather";
  let description = [{
    Gives the whole of each parameter, still in its stored format. The results
    cannot be used after the token's release.

    ```mlir
    %g = diecast.gather_wait %t : !diecast.stored<64x32, bf16>
    ```
  }];
  let arguments = (ins Diecast_TokenType:$token);
  let results = (outs Variadic<Diecast_Whole>:$results);
  let assemblyFormat = "$token attr-dict `:` type($results)";
  let hasVerifier = 1;
}

def Diecast_ReleaseOp : Diecast_Op<"release", [MemoryEffects<[MemWrite]>]> {
  let summary = "Lets a group's receive buffer be reused";
  let arguments = (ins Diecast_TokenType:$token);
  let assemblyFormat = "$token attr-dict";
}

def Diecast_ScalesOp : Diecast_Op<"scales", [Pure]> {
  let summary = "Gives a whole parameter's MXFP8 scales in a vendor's layout";
  let description = [{
    For a consumer that calls a vendor's GEMM; Diecast's own kernels need no
    layout. The result holds the E8M0 bytes, padded and ordered as
    `layout` says. The source has row-wise or column-wise scales, and is
    never a shard, since padding belongs to the gathered whole.

    ```mlir
    %s = diecast.scales %g layout "cuda" : !diecast.stored<6x64, mxfp8> -> tensor<128x4xi8>
    ```
  }];
  let arguments = (ins Diecast_Whole:$source, StrAttr:$layout);
  let results = (outs StaticShapeTensorOf<[I8]>:$result);
  let assemblyFormat = [{
    $source `layout` $layout attr-dict `:` qualified(type($source)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Diecast_ReduceStartOp : Diecast_Op<"reduce_start", [MemoryEffects<[MemWrite]>]> {
  let summary = "Starts the one reduce-scatter of a group's gradients of one dtype";
  let description = [{
    Each operand is this rank's whole gradient of one of `parameters`, and is
    sent from where it lies. The token must be waited for once.

    ```mlir
    %t = diecast.reduce_start "layers.0" ["layers.0.fc.weight"] %dw : tensor<64x32xf32>
    ```
  }];
  let arguments = (ins
    StrAttr:$group,
    StrArrayAttr:$parameters,
    Variadic<StaticShapeTensorOf<[Diecast_Float]>>:$gradients);
  let results = (outs Diecast_TokenType:$token);
  let assemblyFormat = "$group $parameters $gradients attr-dict `:` type($gradients)";
  let hasVerifier = 1;
}

def Diecast_ReduceWaitOp : Diecast_Op<"reduce_wait", [MemoryEffects<[MemWrite]>]> {
  let summary = "Waits for a reduce-scatter";
  let description = [{
    Gives this rank's rows of each gradient's mean over the ranks, in the
    parameter's storage format. A scalar's is whole.

    ```mlir
    %d = diecast.reduce_wait %t : !diecast.stored<64x32, fp32, shard>
    ```
  }];
  let arguments = (ins Diecast_TokenType:$token);
  let results = (outs Variadic<Diecast_StoredType>:$results);
  let assemblyFormat = "$token attr-dict `:` type($results)";
  let hasVerifier = 1;
}

// An op whose result has the shape of `init`, whose values it ignores. None is
// speculatable, since assertions before it check its dynamic sizes.
class Diecast_DestinationOp<string mnemonic, list<Trait> traits = []> : Diecast_Op<mnemonic,
    [DestinationStyleOpInterface,
     TypesMatchWith<"the destination has the result's type", "result", "init", "$_self">]
    # traits> {
  let results = (outs Diecast_FloatTensor:$result);
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getInitMutable(); }
  }];
}

def Diecast_FusedGemmOp : Diecast_Op<"fused_gemm", [AttrSizedOperandSegments,
    DestinationStyleOpInterface, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Multiplies by a stored weight without widening it in memory";
  let description = [{
    Rounds `input`, `[..., k]`, to `compute`, multiplies it by the weight with
    fp32 sums, adds `bias`, `[n]`, and rounds to `output`. The result,
    `[..., n]`, holds those values in its own dtype.

    The weight is seen as a matrix. `offsets` has a position on each of its leading
    axes, which together count the matrix's rows, and then a column. So a
    `4x16x32` weight is a `4x512` matrix with two offsets, and `64x32` with three.
    The op reads the window that starts there, which is `[n, k]` if the
    contraction `axis` is 1 and `[k, n]` if it is 0.
    The window must lie within the matrix, and its scale
    must be constant along the contraction or over each 32 positions of it, or
    be one for each position that all output features share.

    With `experts`, the weight is a stack of matrices and there is no bias. Row i
    of the input is multiplied by the window on matrix `experts[i]`, and no other
    matrix is read. A number outside the stack fails the run.

    Once bufferised, it reads dense memrefs, writes `init`, and has no result.

    ```mlir
    %y = diecast.fused_gemm %x, %g axis 1 offsets [0, 0] compute bf16 output bf16 into %e
        : tensor<?x32xf32>, !diecast.stored<64x32, fp8_e4m3> -> tensor<?x64xf32>
    %z = diecast.fused_gemm %x, %s[%ids] axis 1 offsets [0, 0] compute bf16 output bf16 into %e
        : tensor<?x32xf32>, !diecast.stored<8x64x32, fp8_e4m3>, tensor<?xi64> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins
    Diecast_TensorOrBuffer<[Diecast_Float]>:$input,
    Diecast_Whole:$weight,
    Optional<Diecast_TensorOrBuffer<[I64]>>:$experts,
    Optional<Diecast_TensorOrBuffer<[Diecast_Float]>>:$bias,
    Diecast_TensorOrBuffer<[Diecast_Float]>:$init,
    ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1>]>:$axis,
    ConfinedAttr<DenseI64ArrayAttr, [DenseArrayMinCt<2>,
        DenseArrayNonNegative<DenseI64ArrayAttr>]>:$offsets,
    Diecast_FloatAttr:$compute,
    Diecast_FloatAttr:$output);
  let results = (outs Optional<Diecast_FloatTensor>:$result);
  let assemblyFormat = [{
    $input `,` $weight (`[` $experts^ `]`)? (`bias` `(` $bias^ `:` type($bias) `)`)?
    `axis` $axis `offsets` $offsets `compute` $compute `output` $output `into` $init
    attr-dict `:` type($input) `,` qualified(type($weight)) (`,` type($experts)^)?
    `->` custom<Destination>(type($init), type($result))
  }];
  let useCustomPropertiesEncoding = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getInitMutable(); }
    /// That of the destination, and so of the result if there is one.
    ::mlir::ShapedType getType() { return getInit().getType(); }
    /// How many of the weight's axes count the rows of its matrix, or of each
    /// expert's.
    int64_t getNumRowAxes() { return getOffsets().size() - 1; }
    /// Where the window starts in that matrix.
    int64_t getFirstRow();
    int64_t getFirstColumn() { return getOffsets().back(); }
  }];
}

def Diecast_MergedGemmOp : Diecast_Op<"merged_gemm", [RecursiveMemoryEffects,
    NoRegionArguments, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs several fused GEMMs of one input, and their epilogue, as one step";
  let description = [{
    Runs its block once. That holds `diecast.fused_gemm`s without experts, which
    agree in their input, axis and dtypes, and in their weights' format, columns and
    scales along that axis. It yields their results in order.

    A block of one or two products may end in an epilogue, and then yields only
    its result. That is a dispatch on flattened tensors whose first inputs are the
    products, in order. Its kernel computes each element from the same element of
    its inputs, so it can run on any stretch of them.

    ```mlir
    %y = diecast.merged_gemm -> tensor<?xbf16> {
      %gate = diecast.fused_gemm %x, %g axis 1 ... -> tensor<?x64xbf16>
      %up = diecast.fused_gemm %x, %u axis 1 ... -> tensor<?x64xbf16>
      %a = tensor.collapse_shape %gate [[0, 1]] : tensor<?x64xbf16> into tensor<?xbf16>
      %b = tensor.collapse_shape %up [[0, 1]] : tensor<?x64xbf16> into tensor<?xbf16>
      %r = diecast.dispatch @epilogue0(%a, %b : tensor<?xbf16>, tensor<?xbf16>) into(%e) -> tensor<?xbf16>
      diecast.yield %r : tensor<?xbf16>
    }
    ```
  }];
  let results = (outs Variadic<Diecast_FloatTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`->` type($results) attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<FusedGemmOp> getProducts();
    /// Null if there is none.
    DispatchOp getEpilogue();
    /// Whether two products can be in one such op.
    static bool canMerge(FusedGemmOp first, FusedGemmOp second);
  }];
}

def Diecast_LookupOp : Diecast_DestinationOp<"lookup", [Diecast_CanFail]> {
  let summary = "Decodes only the rows of a table that are asked for";
  let description = [{
    The table is a matrix, and the result has the shape of `indices` followed by
    the length of a row. An index outside the table fails the run.

    ```mlir
    %y = diecast.lookup %g[%ids] into %e
        : !diecast.stored<1000x32, fp8_e4m3>, tensor<?xi64> -> tensor<?x32xbf16>
    ```
  }];
  let arguments = (ins
    Diecast_Whole:$table,
    RankedTensorOf<[I64]>:$indices,
    Diecast_FloatTensor:$init);
  let assemblyFormat = [{
    $table `[` $indices `]` `into` $init attr-dict
    `:` qualified(type($table)) `,` type($indices) `->` type($result)
  }];
}

def Diecast_DecodeOp : Diecast_Op<"decode", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Decodes a stored parameter, or rows of it, into a buffer";
  let description = [{
    What a `diecast.cast` is bufferised to, and with `indices` a `diecast.lookup`.

    ```mlir
    diecast.decode %g into %wide : !diecast.stored<64x32, fp8_e4m3> -> memref<64x32xbf16>
    diecast.decode %g[%ids] into %rows
        : !diecast.stored<1000x32, fp8_e4m3>, memref<?xi64> -> memref<?x32xbf16>
    ```
  }];
  let arguments = (ins
    Diecast_Whole:$source,
    Optional<Diecast_Buffer<[I64]>>:$indices,
    Diecast_Buffer<[Diecast_Float]>:$destination);
  let assemblyFormat = [{
    $source (`[` $indices^ `]`)? `into` $destination attr-dict
    `:` qualified(type($source)) (`,` type($indices)^)? `->` type($destination)
  }];
  let hasVerifier = 1;
}

def Diecast_MatmulOp : Diecast_DestinationOp<"matmul", [NoMemoryEffect]> {
  let summary = "Multiplies two tensors on the tuned kernels";
  let description = [{
    `lhs` is `[batch..., m..., k]` and the result `[batch..., m..., n]`. `rhs` is
    `[batch..., n, k]` if the contraction `axis` is 1, and `[batch..., k, n]` if
    it is 0. Both operands have one dtype, and sums are in fp32.

    ```mlir
    %s = diecast.matmul %q, %k axis 1 into %e
        : tensor<4x?x16xbf16>, tensor<4x?x16xbf16> -> tensor<4x?x?xf32>
    ```
  }];
  let arguments = (ins
    Diecast_FloatTensor:$lhs,
    Diecast_FloatTensor:$rhs,
    Diecast_FloatTensor:$init,
    ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1>]>:$axis);
  let assemblyFormat = [{
    $lhs `,` $rhs `axis` $axis `into` $init attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

def Diecast_TransposedMatmulOp : Diecast_DestinationOp<"transposed_matmul",
    [NoMemoryEffect]> {
  let summary = "Multiplies one tensor's transpose by another, as dW = dY' X does";
  let description = [{
    `lhs` is `[batch..., k, m]`, `rhs` is `[batch..., k, n]` and the result
    `[batch..., m, n]`. Both operands are rounded to `compute` as they are read,
    and sums are in fp32. Only the CPU has this op.

    ```mlir
    %dw = diecast.transposed_matmul %dy, %x compute bf16 into %e
        : tensor<?x64xf32>, tensor<?x32xf32> -> tensor<64x32xf32>
    ```
  }];
  let arguments = (ins
    Diecast_FloatTensor:$lhs,
    Diecast_FloatTensor:$rhs,
    Diecast_FloatTensor:$init,
    Diecast_FloatAttr:$compute);
  let assemblyFormat = [{
    $lhs `,` $rhs `compute` $compute `into` $init attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

def Diecast_AttentionOp : Diecast_DestinationOp<"attention",
    [NoMemoryEffect, AttrSizedOperandSegments]> {
  let summary = "Computes softmax(scale Q K' + mask) V a few rows at a time";
  let description = [{
    `layouts` names the axes of the query, key, value, result and mask, if there
    is one: `b` for the batch, `h` heads, `q` queries, `k` keys, `d` and `e` the
    depths of keys and values, and `1` for an axis of that size. Each ends in
    its depth, and the mask in `k`. An operand that lacks `b` or `h`, or a mask
    that lacks `q`, is repeated. If keys and values have fewer heads than
    queries, neighbouring heads share one.

    Both products round their operands to `compute`, and sum in fp32. Their
    scores and probabilities are rounded to `scores`; the softmax is in fp32. If
    `scores` is fp32, the softmax's division comes after the second product.

    A boolean mask hides the keys where it is false, and any other is added.
    With `causal`, query i sees no key after i + `shift`, which is 0 unless it is
    given, and with a `window` none up to i + `shift` - `window`. Both can be any
    number. With `safe`, a query that sees no key gives zeros and not NaN.

    ```mlir
    %y = diecast.attention %q, %k, %v layouts ["hqd", "khd", "khe", "qhe"]
        scale 0.25 compute bf16 scores f32 causal shift(%cached) into %e
        : tensor<4x?x16xbf16>, tensor<?x2x16xbf16>, tensor<?x2x16xbf16> -> tensor<?x4x16xbf16>
    ```
  }];
  let arguments = (ins
    Diecast_FloatTensor:$query,
    Diecast_FloatTensor:$key,
    Diecast_FloatTensor:$value,
    Optional<RankedTensorOf<[Diecast_Float, I1]>>:$mask,
    Diecast_FloatTensor:$init,
    Optional<Index>:$shift,
    Optional<Index>:$window,
    StrArrayAttr:$layouts,
    F32Attr:$scale,
    Diecast_FloatAttr:$compute,
    Diecast_FloatAttr:$scores,
    UnitAttr:$causal,
    UnitAttr:$safe);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` `(` $mask^ `:` type($mask) `)`)?
    `layouts` $layouts `scale` $scale `compute` $compute `scores` $scores
    (`causal` $causal^)? (`shift` `(` $shift^ `)`)? (`window` `(` $window^ `)`)?
    (`safe` $safe^)? `into` $init attr-dict
    `:` type($query) `,` type($key) `,` type($value) `->` type($result)
  }];
  let useCustomPropertiesEncoding = 1;
}

def Diecast_UpdateOp : Diecast_Op<"update", [Diecast_CanFail, DestinationStyleOpInterface,
    AllTypesMatch<["state", "result"]>, AllRanksMatch<["part", "state"]>,
    AllElementTypesMatch<["part", "state"]>]> {
  let summary = "Replaces a stretch of a state along one axis";
  let description = [{
    Gives `state` with `part` in it from `offset` along `axis`; on the other axes
    the two agree. If the caller has the result written over the state, the
    runtime moves only the part. A part that does not fit fails the run.

    ```mlir
    %n = diecast.update %k into %cache axis 0 at %past : tensor<?x32xbf16> into tensor<?x32xbf16>
    ```
  }];
  let arguments = (ins
    AnyRankedTensor:$part,
    AnyRankedTensor:$state,
    Index:$offset,
    ConfinedAttr<I64Attr, [IntNonNegative]>:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $part `into` $state `axis` $axis `at` $offset attr-dict `:` type($part) `into` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getStateMutable(); }
  }];
}

def Diecast_DispatchOp : Diecast_Op<"dispatch", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>,
    RangedTypesMatchWith<"results have the types of the destinations",
                         "results", "inits", "$_self">]> {
  let summary = "Calls an outlined kernel";
  let description = [{
    The kernel is a function of `inputs`, `inits` and `sizes`, in that order,
    which returns a tensor like each of `inits`. It ignores their values, unless
    one is a step's result with no other use: that one it may add to, in place.
    After `diecast-lower-to-cpu` it is a C function in a nested module.

    ```mlir
    %y = diecast.dispatch @kernel0(%x : tensor<?x32xf32>) into(%e) -> tensor<?x32xf32>
    ```
  }];
  let arguments = (ins
    SymbolRefAttr:$kernel,
    Variadic<AnyRankedTensor>:$inputs,
    Variadic<AnyRankedTensor>:$inits,
    Variadic<Index>:$sizes);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernel `(` ($inputs^ `:` type($inputs))? `)` (`sizes` `(` $sizes^ `)`)?
    `into` `(` $inits `)` attr-dict (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    /// The kernel's name in the module that holds it.
    ::mlir::StringAttr getKernelName() { return getKernel().getLeafReference(); }
  }];
}

def Diecast_LaunchOp : Diecast_Op<"launch", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>,
    RangedTypesMatchWith<"results have the types of the destinations",
                         "results", "inits", "$_self">]> {
  let summary = "Launches one of several GPU kernels";
  let description = [{
    Each of `kernels` has a count in `blocks`, and the first whose count is not
    zero runs. It gets the addresses of `inputs` and of the results, then
    `sizes`, and reads each of `parameters` through a table of shards. `reads`
    has the number of each one's elements that it reads, each as often as it does.

    ```mlir
    %y = diecast.launch [@kernels::@gemm0, @kernels::@gemm1] blocks(%few, %many) (%x : tensor<?x32xbf16>)
        reading(%r of %g : !diecast.stored<64x32, fp8_e4m3>) sizes(%m) into(%e) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins
    SymbolRefArrayAttr:$kernels,
    Variadic<Index>:$blocks,
    Variadic<AnyRankedTensor>:$inputs,
    Variadic<AnyRankedTensor>:$inits,
    Variadic<Index>:$sizes,
    Variadic<Diecast_Whole>:$parameters,
    Variadic<Index>:$reads);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernels `blocks` `(` $blocks `)` ` ` `(` ($inputs^ `:` type($inputs))? `)`
    (`reading` `(` $reads^ `of` $parameters `:` type($parameters) `)`)?
    (`sizes` `(` $sizes^ `)`)? `into` `(` $inits `)` attr-dict (`->` type($results)^)?
  }];
  let hasVerifier = 1;
}

#endif // DIECAST_DIALECT_IR_OPS_TD
