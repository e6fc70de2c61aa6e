// Translates the entry function of a lowered module to a schedule.

#include "diecast/Target/ExportSchedule.h"

#include "StepTable.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

using schedule::SizeId;

namespace {

class Exporter {
public:
  Exporter(func::FuncOp entry, Operation *kernels)
      : entry(entry), sizes(result.sizes), buffers(result.buffers, sizes),
        stored(result), steps(result, sizes, buffers, stored, kernels) {}

  schedule::Schedule run(ArrayRef<Parameter> parameters) {
    Gradients gradients = getGradients(entry);
    std::vector<std::string> &unread = result.unread.emplace();
    for (const Parameter &parameter : parameters)
      if (!parameter.argument.use_empty() ||
          gradients.contains(ParamOp(parameter.op).getTensorName()))
        addParameter(parameter);
      else
        llvm::append_range(unread, parameter.names);
    result.ranks =
        entry->getAttrOfType<IntegerAttr>(annotation::ranks).getInt();
    addInputs();
    for (Operation &op : entry.front())
      TypeSwitch<Operation *>(&op)
          .Case<cf::AssertOp, func::ReturnOp>([&](auto typed) { add(typed); })
          .Default([&](Operation *other) { steps.translate(*other); });
    stored.groupUnread();
    return std::move(result);
  }

private:
  void addInputs() {
    std::vector<std::string> names = getInputNames(entry);
    auto others = entry->getParentOp()->getAttrOfType<DictionaryAttr>(
        annotation::otherTypes);
    for (BlockArgument argument : entry.getArguments()) {
      if (getParameterName(entry, argument.getArgNumber()))
        continue;
      size_t position = result.inputs.size();
      schedule::Input input{names[position], {}, 0};
      std::vector<SizeId> shape;
      for (int64_t size : cast<ShapedType>(argument.getType()).getShape()) {
        bool isDynamic = ShapedType::isDynamic(size);
        shape.push_back(isDynamic ? sizes.getInputDim(position, shape.size())
                                  : sizes.getConstant(size));
        input.shape.push_back(isDynamic ? -1 : size);
      }
      input.buffer = buffers.define(argument, shape);
      if (auto types = others ? others.getAs<ArrayAttr>(input.name) : nullptr) {
        input.otherTypes.emplace();
        for (StringRef type : types.getAsValueRange<StringAttr>())
          input.otherTypes->push_back(type.str());
      }
      result.inputs.push_back(input);
    }
  }

  void addParameter(const Parameter &parameter) {
    ParamOp op = parameter.op;
    if (op.getStorage())
      stored.add(parameter);
    else
      result.residents.push_back({parameter.names,
                                  op.getType().getShape().vec(),
                                  buffers.defineStatic(parameter.argument)});
  }

  void add(cf::AssertOp op) {
    result.checks.push_back(
        {sizes.get(op.getArg()),
         op.getMsg().str() + " (" + describePlace(op.getLoc()) + ")"});
  }

  /// The runtime adds the gradients to the outputs.
  void add(func::ReturnOp op) {
    for (auto [name, value] :
         llvm::zip(getOutputNames(entry), op.getOperands()))
      if (!isa<StoredType>(value.getType()))
        result.outputs.push_back(
            {name, buffers.getShape(value), buffers.get(value)});
  }

  func::FuncOp entry;
  schedule::Schedule result;
  SizeTable sizes;
  BufferTable buffers;
  ParameterTable stored;
  StepTable steps;
};

} // namespace

FailureOr<schedule::Schedule> diecast::exportSchedule(func::FuncOp entry,
                                                      Operation *kernels) {
  FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
  if (failed(parameters))
    return failure();
  return Exporter(entry, kernels).run(*parameters);
}
