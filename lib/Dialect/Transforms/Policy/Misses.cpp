// Says why a matrix that reaches a product is no weight, and what to do.

#include "Policy/Misses.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Support/Text.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace diecast;

static std::string quoteName(Operation *op) {
  return concat("'", op->getName().getStringRef().str(), "'");
}

/// Empty if the reader is a contraction.
static std::string explainReader(Operation *reader) {
  if (isContraction(reader))
    return "";
  if (isForeign(reader))
    return concat("Diecast cannot read ", quoteName(reader),
                  ", which takes the matrix; lower that op to linalg first");
  if (isa<linalg::LinalgOp>(reader) && reader->getNumOperands() == 3 &&
      !llvm::all_of(reader->getOperandTypes(), hasPlainFloats))
    return "a contraction must be of fp32, bf16 or fp16 tensors; convert the "
           "model to one of those";
  return "the product is fused with other arithmetic, or spelt in several "
         "ops; run Diecast before elementwise fusion, and write it as a matmul";
}

std::string diecast::explainMissedUse(Operation *reader) {
  std::string reason = explainReader(reader);
  return reason.empty()
             ? "a matrix that is joined, scaled or sliced before its "
               "contraction is of kind 'other'; select it by 'name'"
             : reason + ", or select the matrix by 'name'";
}

/// `argument 1`, with the name in its location.
static std::string describeArgument(BlockArgument argument) {
  auto name = argument.getLoc()->findInstanceOf<NameLoc>();
  return concat("argument ", argument.getArgNumber(),
                name ? concat(" (", name.getName().str(), ")") : "");
}

std::optional<policy::Model::Stray>
diecast::describeStray(func::FuncOp entry, Value matrix, Operation *reader) {
  using Stray = policy::Model::Stray;
  if (auto argument = dyn_cast<BlockArgument>(matrix))
    return Stray{
        describeArgument(argument),
        "an argument without a name is an input, not a parameter; "
        "name the weights with --params, as in 1:fc.weight, or keep "
        "JAX's locations. For real inputs, end that list with 'none', or "
        "mark them with diecast.input"};
  Operation *op = matrix.getDefiningOp();
  if (auto load = dyn_cast<ml_program::GlobalLoadOp>(op))
    return Stray{
        concat("the global '", load.getGlobal().getLeafReference().str(), "'"),
        "a global that can change is no parameter; make it immutable"};
  std::string place = describePlace(op->getLoc());
  std::string what =
      concat("the ", printShape(cast<ShapedType>(matrix.getType()).getShape()),
             " constant", place.empty() ? "" : " at ", place);
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (!constant)
    return Stray{what, concat("Diecast cannot read ", quoteName(op),
                              ", which gives the matrix; lower that op to an "
                              "arith.constant or an ml_program.global first")};
  if (!hasAllValues(constant.getValue()))
    return Stray{what, "a constant whose data are elided or sparse is no "
                       "parameter; write the IR with all its values"};
  if (declaresAllParameters(entry))
    return std::nullopt;
  std::string reason = explainReader(reader);
  return Stray{what, reason.empty()
                         ? "a constant that is joined, scaled or sliced before "
                           "its contraction is no weight; fold those ops into "
                           "it, or pass --weights and select it by 'name'"
                         : reason};
}
