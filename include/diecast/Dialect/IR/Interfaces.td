// The interfaces through which another dialect's ops take part in Diecast's
// passes.

#ifndef DIECAST_DIALECT_IR_INTERFACES_TD
#define DIECAST_DIALECT_IR_INTERFACES_TD

include "mlir/IR/Interfaces.td"

class Diecast_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::diecast";
}

def Diecast_ViewOpInterface : Diecast_OpInterface<"ViewOpInterface"> {
  let description = [{
    An op whose only result holds elements of its first operand, rearranged or
    rounded to nearest even between f32, bf16 and f16. Both are ranked tensors,
    and the op has no side effects. Diecast looks through views to find what
    consumes a parameter, copies them for each use, runs them in the dtype that
    the policy gives, and erases those that fuse.
  }];
  let methods = [
    InterfaceMethod<"Whether this op, with its operands and attributes, is a view.",
      "bool", "isView", (ins), "", "return true;">,
    InterfaceMethod<[{
        Where the result's elements lie, given where the source's do: one axis
        for each of the result's. If strides cannot say, a weight behind this
        view does not fuse, and this use does not decide its channels.
      }],
      "::std::optional<::diecast::StridedView>", "applyTo",
      (ins "const ::diecast::StridedView &":$source)>,
    InterfaceMethod<[{
        Whether the result has each element of the source exactly once. Only
        such a view can lie between a contraction and its bias.
      }],
      "bool", "keepsElements", (ins), "", "return false;">,
    InterfaceMethod<[{
        Called once the source, the result and any destination have all been
        given one dtype, for an op that also holds dtypes elsewhere, such as in
        a region.
      }],
      "void", "updateDType", (ins), "", "return;">,
  ];
}

def Diecast_ContractionOpInterface : Diecast_OpInterface<"ContractionOpInterface"> {
  let description = [{
    An op with one result that sums products of two tensors. Diecast gives a
    contraction new dtypes by rewriting its body, and fuses it by reading its
    indexing maps, so only linalg ops are contractions to its passes. They need
    no model. `diecast-import` replaces any op with this interface by linalg.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds ops that compute this op's result, with a linalg contraction of
        f32, bf16 or f16 among them, and returns that result. To stay as it is,
        in the graph's dtypes, the op builds nothing and returns null.
      }],
      "::mlir::Value", "buildLinalg", (ins "::mlir::OpBuilder &":$builder)>,
  ];
}

def Diecast_StoredUserOpInterface : Diecast_OpInterface<"StoredUserOpInterface"> {
  let description = [{
    An op that may take a `!diecast.stored` operand, and decodes it itself. Any
    other user of such a value is a verifier error. `diecast-shard` gives the op
    the whole parameter in its gather format, and holds the gather until the op
    has run.
  }];
  let methods = [
    InterfaceMethod<"Whether the op can read this operand in the format that it has.",
      "bool", "canRead", (ins "::mlir::OpOperand &":$operand), "", "return true;">,
  ];
}

#endif // DIECAST_DIALECT_IR_INTERFACES_TD
