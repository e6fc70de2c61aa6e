// Translates the entry function of a lowered module to a schedule.

#include "Pipelines/ExportSchedule.h"

#include "Dialect/IR/Annotations.h"
#include "Dialect/Transforms/Program.h"
#include "Pipelines/SizeTable.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

using schedule::BufferId;
using schedule::SizeId;

static schedule::Kernel describeKernel(Operation *function) {
  auto getNumber = [&](StringRef name) -> int64_t {
    auto number = function->getAttrOfType<IntegerAttr>(name);
    return number ? number.getInt() : 0;
  };
  auto getBox = [&](StringRef name) {
    auto box = function->getAttrOfType<DenseI64ArrayAttr>(name);
    return box ? schedule::Box{box[0], box[1], box[2]} : schedule::Box();
  };
  schedule::Kernel kernel{.symbol = SymbolTable::getSymbolName(function).str(),
                          .threads = getNumber(annotation::threads),
                          .sharedBytes = getNumber(annotation::sharedBytes),
                          .inputBox = getBox(annotation::inputBox),
                          .shardBox = getBox(annotation::shardBox)};
  if (auto failures = function->getAttrOfType<ArrayAttr>(annotation::failures))
    for (StringRef message : failures.getAsValueRange<StringAttr>())
      kernel.failures.push_back(message.str());
  return kernel;
}

namespace {

/// Dense memory, and the shape in which a value sees it.
struct Tensor {
  /// Unset for a destination, which only lends its shape.
  std::optional<BufferId> buffer;
  std::vector<SizeId> shape;
};

class Exporter {
public:
  Exporter(func::FuncOp entry, Operation *kernels)
      : entry(entry), kernels(kernels), sizes(result.sizes) {}

  schedule::Schedule run(ArrayRef<Parameter> parameters) {
    for (const Parameter &parameter : parameters)
      if (!parameter.argument.use_empty())
        addParameter(parameter);
    result.ranks =
        entry->getAttrOfType<IntegerAttr>(annotation::ranks).getInt();
    addInputs();
    for (Operation &op : entry.front())
      TypeSwitch<Operation *>(&op)
          .Case<tensor::DimOp, tensor::EmptyOp, tensor::CastOp,
                tensor::CollapseShapeOp, tensor::ExpandShapeOp, cf::AssertOp,
                EncodeOp, GatherStartOp, GatherWaitOp, ReleaseOp, CastOp,
                LookupOp, FusedGemmOp, ExpertGemmOp, MatmulOp, DispatchOp,
                LaunchOp, func::ReturnOp>([&](auto typed) { add(typed); })
          .Default([&](Operation *other) { sizes.translate(other); });
    return std::move(result);
  }

private:
  BufferId define(Value value, std::vector<SizeId> shape) {
    BufferId buffer = result.buffers.size();
    result.buffers.push_back(
        {*getDType(value.getType()), sizes.getProduct(shape)});
    tensors[value] = {buffer, std::move(shape)};
    return buffer;
  }

  BufferId defineStatic(Value value) {
    std::vector<SizeId> shape;
    for (int64_t size : cast<ShapedType>(value.getType()).getShape())
      shape.push_back(sizes.getConstant(size));
    return define(value, shape);
  }

  std::vector<SizeId> getShape(Value value) { return tensors.at(value).shape; }

  std::vector<SizeId> getSizes(ArrayRef<OpFoldResult> extents) {
    std::vector<SizeId> shape;
    for (OpFoldResult extent : extents)
      shape.push_back(sizes.get(extent));
    return shape;
  }

  BufferId getBuffer(Value value) { return *tensors.at(value).buffer; }

  void alias(Value value, Value source, std::vector<SizeId> shape) {
    Tensor view{tensors.at(source).buffer, std::move(shape)};
    tensors[value] = std::move(view);
  }

  void addInputs() {
    std::vector<std::string> names = getInputNames(entry);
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
      input.buffer = define(argument, shape);
      result.inputs.push_back(input);
    }
  }

  void addParameter(const Parameter &parameter) {
    ParamOp op = parameter.op;
    if (!op.getStorage()) {
      result.residents.push_back({parameter.names,
                                  op.getType().getShape().vec(),
                                  defineStatic(parameter.argument)});
      return;
    }
    ids[parameter.argument] = result.parameters.size();
    result.parameters.push_back(
        {parameter.names, op.getEncoding(op.getStorageAttr()),
         op.getEncoding(op.getGatherAttr()), op.getFailOnOverflow()});
  }

  void add(tensor::DimOp op) {
    sizes.set(op, getShape(op.getSource())[*op.getConstantIndex()]);
  }

  void add(tensor::EmptyOp op) {
    tensors[op] = {std::nullopt, getSizes(op.getMixedSizes())};
  }

  void add(tensor::CastOp op) {
    alias(op, op.getSource(), getShape(op.getSource()));
  }

  void add(tensor::CollapseShapeOp op) {
    std::vector<SizeId> source = getShape(op.getSrc());
    std::vector<SizeId> shape;
    for (ReassociationIndices &group : op.getReassociationIndices())
      shape.push_back(
          sizes.getProduct(ArrayRef(source).slice(group[0], group.size())));
    alias(op, op.getSrc(), shape);
  }

  void add(tensor::ExpandShapeOp op) {
    alias(op, op.getSrc(), getSizes(op.getMixedOutputShape()));
  }

  void add(cf::AssertOp op) {
    result.checks.push_back(
        {sizes.get(op.getArg()),
         op.getMsg().str() + " (" + describePlace(op.getLoc()) + ")"});
  }

  void add(EncodeOp op) { ids.try_emplace(op, ids.lookup(op.getSource())); }

  void add(GatherStartOp op) {
    schedule::GroupId group = result.groups.size();
    ids[op] = group;
    result.groups.push_back({op.getGroup().str(), {}});
    for (Value shard : op.getShards())
      result.groups.back().parameters.push_back(ids.at(shard));
    result.steps.emplace_back(schedule::GatherStart{group});
  }

  void add(GatherWaitOp op) {
    schedule::GroupId group = ids.at(op.getToken());
    for (auto [whole, id] :
         llvm::zip(op.getResults(), result.groups[group].parameters))
      ids[whole] = id;
    result.steps.emplace_back(schedule::GatherWait{group});
  }

  void add(ReleaseOp op) {
    result.steps.emplace_back(schedule::Release{ids.at(op.getToken())});
  }

  void add(CastOp op) {
    result.steps.emplace_back(
        schedule::Decode{ids.at(op.getSource()), defineStatic(op)});
  }

  void add(LookupOp op) {
    result.steps.emplace_back(schedule::Lookup{
        ids.at(op.getTable()), getBuffer(op.getIndices()),
        define(op, getShape(op.getInit())), describePlace(op.getLoc())});
  }

  template <typename Op> void addGemm(Op op, Value bias, Value experts) {
    auto getOptional = [&](Value value) {
      return value ? std::optional(getBuffer(value)) : std::nullopt;
    };
    std::vector<SizeId> input = getShape(op.getInput());
    result.steps.emplace_back(schedule::FusedGemm{
        .parameter = ids.at(op.getWeight()),
        .contractionAxis = static_cast<int64_t>(op.getAxis()),
        .firstRow = op.getOffsets()[0],
        .firstColumn = op.getOffsets()[1],
        .m = sizes.getProduct(ArrayRef(input).drop_back()),
        .n = op.getType().getShape().back(),
        .k = op.getInput().getType().getShape().back(),
        .compute = *getDType(op.getCompute()),
        .output = *getDType(op.getOutput()),
        .input = getBuffer(op.getInput()),
        .bias = getOptional(bias),
        .result = define(op, getShape(op.getInit())),
        .experts = getOptional(experts)});
  }

  void add(FusedGemmOp op) { addGemm(op, op.getBias(), {}); }
  void add(ExpertGemmOp op) { addGemm(op, {}, op.getExperts()); }

  void add(MatmulOp op) {
    std::vector<SizeId> lhs = getShape(op.getLhs());
    std::vector<SizeId> shape = getShape(op.getInit());
    size_t batch = op.getRhs().getType().getRank() - 2;
    result.steps.emplace_back(schedule::Matmul{
        .contractionAxis = static_cast<int64_t>(op.getAxis()),
        .batch = sizes.getProduct(ArrayRef(lhs).take_front(batch)),
        .m = sizes.getProduct(ArrayRef(lhs).drop_front(batch).drop_back()),
        .n = shape.back(),
        .k = lhs.back(),
        .lhs = getBuffer(op.getLhs()),
        .rhs = getBuffer(op.getRhs()),
        .result = define(op, shape)});
  }

  schedule::KernelId getKernel(StringRef name) {
    auto [found, isNew] = kernelIds.try_emplace(name, result.kernels.size());
    if (isNew)
      result.kernels.push_back(describeKernel(kernels.lookup(name)));
    return found->second;
  }

  template <typename Op, typename Step> void addBuffers(Op op, Step &step) {
    for (Value input : op.getInputs())
      step.inputs.push_back(getBuffer(input));
    for (auto [value, init] : llvm::zip(op.getResults(), op.getInits()))
      step.results.push_back(define(value, getShape(init)));
  }

  /// A kernel takes the dynamic dimensions of its tensors, then its own sizes.
  void add(DispatchOp op) {
    schedule::Dispatch dispatch{.kernel = getKernel(op.getKernel()),
                                .place = describePlace(op.getLoc())};
    addBuffers(op, dispatch);
    for (Value operand : op->getOperands()) {
      auto type = dyn_cast<ShapedType>(operand.getType());
      if (!type) {
        dispatch.sizes.push_back(sizes.get(operand));
        continue;
      }
      for (auto [size, id] :
           llvm::zip(type.getShape(), tensors.at(operand).shape))
        if (ShapedType::isDynamic(size))
          dispatch.sizes.push_back(id);
    }
    result.steps.emplace_back(std::move(dispatch));
  }

  void add(LaunchOp op) {
    schedule::Launch launch{.place = describePlace(op.getLoc())};
    for (auto [name, blocks] :
         llvm::zip(op.getKernels().getAsValueRange<FlatSymbolRefAttr>(),
                   op.getBlocks()))
      launch.variants.push_back({getKernel(name), sizes.get(blocks)});
    addBuffers(op, launch);
    for (Value size : op.getSizes())
      launch.sizes.push_back(sizes.get(size));
    if (op.getParameter()) {
      launch.parameter = ids.at(op.getParameter());
      launch.reads = sizes.get(op.getReads());
    }
    result.steps.emplace_back(std::move(launch));
  }

  void add(func::ReturnOp op) {
    for (auto [name, value] :
         llvm::zip(getOutputNames(entry), op.getOperands()))
      result.outputs.push_back({name, getShape(value), getBuffer(value)});
  }

  func::FuncOp entry;
  SymbolTable kernels;
  schedule::Schedule result;
  SizeTable sizes;
  DenseMap<Value, Tensor> tensors;
  /// The parameter of each stored value, and the group of each token.
  DenseMap<Value, uint32_t> ids;
  DenseMap<StringRef, schedule::KernelId> kernelIds;
};

} // namespace

FailureOr<schedule::Schedule> diecast::exportSchedule(func::FuncOp entry,
                                                      Operation *kernels) {
  FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
  if (failed(parameters))
    return failure();
  return Exporter(entry, kernels).run(*parameters);
}
