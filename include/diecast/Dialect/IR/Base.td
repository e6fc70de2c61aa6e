// The diecast dialect, with its attributes and types.

#ifndef DIECAST_DIALECT_IR_BASE_TD
#define DIECAST_DIALECT_IR_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Diecast_Dialect : Dialect {
  let name = "diecast";
  let cppNamespace = "::diecast";
  let summary = "Storage and compute dtypes of a model's parameters";
  let description = [{
    A stored parameter has a type of its own, which no arithmetic op accepts.
    The only way to its values is an op of this dialect that names a dtype, so
    a storage format cannot leak into a computation, and fusion sees every cast.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// Fails if `value` is a stored parameter that an op reads as a tensor.
    static ::llvm::LogicalResult verifyStoredUses(::mlir::Value value);

  private:
    void registerAttributesAndTypes();
    void registerBytecode();
  }];
}

def Diecast_KindAttr : I32EnumAttr<"Kind", "what a use does with its tensor", [
    I32EnumAttrCase<"Weight", 0, "weight">,
    I32EnumAttrCase<"Embedding", 1, "embedding">,
    I32EnumAttrCase<"Bias", 2, "bias">,
    I32EnumAttrCase<"Other", 3, "other">,
    I32EnumAttrCase<"Buffer", 4, "buffer">]> {
  let cppNamespace = "::diecast";
}

def Diecast_RoleAttr : I32EnumAttr<"Role", "what a contraction of activations gives", [
    I32EnumAttrCase<"Scores", 0, "scores">,
    I32EnumAttrCase<"Attention", 1, "attention">,
    I32EnumAttrCase<"WeightGradient", 2, "weight_gradient">]> {
  let cppNamespace = "::diecast";
}

// For reports: from a policy field's key to the `file:line` of its rule.
def Diecast_RulesAttr : DictionaryAttrBase<And<[DictionaryAttr.predicate, CPred<[{
    ::llvm::all_of(::llvm::cast<::mlir::DictionaryAttr>($_self), [](auto rule) {
      return ::llvm::isa<::mlir::StringAttr>(rule.getValue());
    })}]>]>, "dictionary of strings">;

def Diecast_FormatAttr : AttrDef<Diecast_Dialect, "Format"> {
  let mnemonic = "format";
  let summary = "an element type and its scaling";
  let description = [{
    A format as a policy spells it: `#diecast.format<fp8_e4m3:channel>`.
  }];
  let parameters = (ins "::diecast::Format":$value);
  let assemblyFormat = "`<` custom<Format>($value) `>`";
}

def Diecast_StoredType : TypeDef<Diecast_Dialect, "Stored"> {
  let mnemonic = "stored";
  let summary = "stored parameter";
  let description = [{
    A parameter as it lies in memory: its logical shape and its format. For a
    scaled format, `per` gives the extent on each axis of the values that share
    a scale; without it, a channel is a row. `shard` marks a value of which each
    rank holds only its own rows.

    ```mlir
    !diecast.stored<64x32, bf16>
    !diecast.stored<64x32, fp8_e4m3:channel per 64x1, shard>
    ```
  }];
  let parameters = (ins "::diecast::Encoding":$encoding, "bool":$shard);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getShape() const;
  }];
}

def Diecast_TokenType : TypeDef<Diecast_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "collective token";
  let description = [{
    Stands for one group's all-gather, from its start to its release, or for a
    reduce-scatter.
  }];
}

def Diecast_Float : AnyTypeOf<[F32, BF16, F16], "f32, bf16 or f16">;
def Diecast_FloatAttr : TypeAttrOf<Diecast_Float>;
def Diecast_FloatTensor : RankedTensorOf<[Diecast_Float]>;

// A tensor, or the dense memref that it is bufferised to.
class Diecast_Buffer<list<Type> elements>
    : ConfinedType<MemRefOf<elements>,
                   [CPred<"::llvm::cast<::mlir::MemRefType>($_self).getLayout().isIdentity()">],
                   "dense " # MemRefOf<elements>.summary, "::mlir::MemRefType">;
class Diecast_TensorOrBuffer<list<Type> elements>
    : AnyTypeOf<[RankedTensorOf<elements>, Diecast_Buffer<elements>], "", "::mlir::ShapedType">;

def Diecast_Whole : Type<
    And<[Diecast_StoredType.predicate,
         CPred<"!::llvm::cast<::diecast::StoredType>($_self).getShard()">]>,
    "stored parameter that is not a shard", "::diecast::StoredType">;

def Diecast_Shard : Type<
    And<[Diecast_StoredType.predicate,
         CPred<"::llvm::cast<::diecast::StoredType>($_self).getShard()">]>,
    "shard of a stored parameter", "::diecast::StoredType">;

// The effect of an op that can fail the run, which keeps upstream's passes from
// dropping it, or moving it to where it would not have run.
def Diecast_RunStatus : Resource<"::diecast::RunStatus">;
defvar Diecast_CanFail = MemoryEffects<[MemWrite<Diecast_RunStatus>]>;

class Diecast_Op<string mnemonic, list<Trait> traits = []>
    : Op<Diecast_Dialect, mnemonic, traits>;

#endif // DIECAST_DIALECT_IR_BASE_TD
