// Translates the entry function of a lowered module to a schedule.

#include "diecast/Target/ExportSchedule.h"

#include "ParameterTable.h"
#include "SizeTable.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/InPlace.h"
#include "diecast/Dialect/IR/Annotations.h"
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
      : entry(entry), kernels(kernels), sizes(result.sizes), stored(result) {}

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
      translate(op);
    stored.groupUnread();
    return std::move(result);
  }

private:
  void translate(Operation &op) {
    TypeSwitch<Operation *>(&op)
        .Case<tensor::DimOp, tensor::EmptyOp, tensor::CastOp,
              tensor::CollapseShapeOp, tensor::ExpandShapeOp, cf::AssertOp,
              EncodeOp, GatherStartOp, GatherWaitOp, ReleaseOp, ReduceStartOp,
              ReduceWaitOp, CastOp, LookupOp, FusedGemmOp, MergedGemmOp,
              MatmulOp, TransposedMatmulOp, AttentionOp, UpdateOp, DispatchOp,
              LaunchOp, func::ReturnOp>([&](auto typed) { add(typed); })
        .Default([&](Operation *other) { sizes.translate(other); });
  }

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
      input.buffer = define(argument, shape);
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
                                  defineStatic(parameter.argument)});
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

  void add(EncodeOp op) { stored.add(op); }

  void add(GatherStartOp op) {
    result.steps.emplace_back(schedule::GatherStart{stored.add(op)});
  }

  void add(GatherWaitOp op) {
    result.steps.emplace_back(schedule::GatherWait{stored.add(op)});
  }

  void add(ReleaseOp op) {
    result.steps.emplace_back(schedule::Release{stored.get(op.getToken())});
  }

  void add(ReduceStartOp op) {
    auto buffers = llvm::map_to_vector(
        op.getGradients(), [&](Value gradient) { return getBuffer(gradient); });
    result.steps.emplace_back(schedule::ReduceStart{stored.add(op, buffers)});
  }

  void add(ReduceWaitOp op) {
    result.steps.emplace_back(schedule::ReduceWait{stored.get(op.getToken())});
  }

  void add(CastOp op) {
    result.steps.emplace_back(
        schedule::Decode{stored.get(op.getSource()), defineStatic(op)});
  }

  void add(LookupOp op) {
    result.steps.emplace_back(schedule::Lookup{
        stored.get(op.getTable()), getBuffer(op.getIndices()),
        define(op, getShape(op.getInit())), describePlace(op.getLoc())});
  }

  void add(FusedGemmOp op) {
    auto getOptional = [&](Value value) {
      return value ? std::optional(getBuffer(value)) : std::nullopt;
    };
    std::vector<SizeId> input = getShape(op.getInput());
    result.steps.emplace_back(schedule::FusedGemm{
        .parameter = stored.get(op.getWeight()),
        .contractionAxis = static_cast<int64_t>(op.getAxis()),
        .firstRow = op.getOffsets()[0],
        .firstColumn = op.getOffsets()[1],
        .m = sizes.getProduct(ArrayRef(input).drop_back()),
        .n = op.getType().getShape().back(),
        .k = op.getInput().getType().getShape().back(),
        .compute = *getDType(op.getCompute()),
        .output = *getDType(op.getOutput()),
        .input = getBuffer(op.getInput()),
        .bias = getOptional(op.getBias()),
        .result = define(op, getShape(op.getInit())),
        .experts = getOptional(op.getExperts())});
  }

  void add(MergedGemmOp op) {
    size_t first = result.steps.size();
    for (Operation &part : op.getBody()->without_terminator())
      translate(part);
    schedule::MergedGemm merged;
    for (const schedule::Step &step : llvm::drop_begin(result.steps, first))
      if (const auto *product = std::get_if<schedule::FusedGemm>(&step))
        merged.products.push_back(*product);
      else
        merged.epilogue = std::get<schedule::Dispatch>(step);
    result.steps.resize(first);
    result.steps.emplace_back(std::move(merged));
    for (auto [outer, inner] :
         llvm::zip(op.getResults(), op.getBody()->back().getOperands()))
      alias(outer, inner, getShape(inner));
  }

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

  void add(TransposedMatmulOp op) {
    std::vector<SizeId> shape = getShape(op.getInit());
    result.steps.emplace_back(schedule::Matmul{
        .batch = sizes.getProduct(ArrayRef(shape).drop_back(2)),
        .m = shape.end()[-2],
        .n = shape.back(),
        .k = getShape(op.getLhs()).end()[-2],
        .lhs = getBuffer(op.getLhs()),
        .rhs = getBuffer(op.getRhs()),
        .result = define(op, shape),
        .lhsAxis = 0,
        .compute = getDType(op.getCompute())});
  }

  void add(AttentionOp op) {
    define(op, getShape(op.getInit()));
    auto layouts =
        llvm::to_vector(op.getLayouts().getAsValueRange<StringAttr>());
    Value values[] = {op.getQuery(), op.getKey(), op.getValue(), op,
                      op.getMask()};
    auto getExtent = [&](size_t tensor, char axis) {
      size_t at = layouts[tensor].find(axis);
      return at == StringRef::npos ? sizes.getConstant(1)
                                   : getShape(values[tensor])[at];
    };
    auto getOperand = [&](size_t tensor) {
      return schedule::Operand{getBuffer(values[tensor]),
                               layouts[tensor].str()};
    };
    auto getBound = [&](Value bound) {
      return bound ? std::optional(sizes.get(bound)) : std::nullopt;
    };
    result.steps.emplace_back(schedule::Attention{
        .batch = getExtent(3, 'b'),
        .heads = getExtent(3, 'h'),
        .keyHeads = getExtent(layouts[1].contains('h') ? 1 : 2, 'h'),
        .queries = getExtent(3, 'q'),
        .keys = getExtent(1, 'k'),
        .depth = getExtent(1, 'd'),
        .valueDepth = getExtent(3, 'e'),
        .query = getOperand(0),
        .key = getOperand(1),
        .value = getOperand(2),
        .mask = op.getMask() ? std::optional(getOperand(4)) : std::nullopt,
        .result = getOperand(3),
        .scale = llvm::bit_cast<uint32_t>(op.getScale().convertToFloat()),
        .compute = *getDType(op.getCompute()),
        .scores = *getDType(op.getScores()),
        .causal = op.getCausal(),
        .safe = op.getSafe(),
        .shift = getBound(op.getShift()),
        .window = getBound(op.getWindow())});
  }

  void add(UpdateOp op) {
    std::vector<SizeId> shape = getShape(op.getState());
    size_t axis = op.getAxis();
    SizeId inner = sizes.getProduct(ArrayRef(shape).drop_front(axis + 1));
    auto getColumns = [&](SizeId extent) {
      return sizes.getProduct({extent, inner});
    };
    result.steps.emplace_back(schedule::Update{
        .rows = sizes.getProduct(ArrayRef(shape).take_front(axis)),
        .columns = getColumns(shape[axis]),
        .first = getColumns(sizes.get(op.getOffset())),
        .count = getColumns(getShape(op.getPart())[axis]),
        .state = getBuffer(op.getState()),
        .part = getBuffer(op.getPart()),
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
    for (auto [value, init] : llvm::zip(op.getResults(), op.getInits())) {
      // The kernel may add to such a destination.
      if (tensors.at(init).buffer && getUnsharedSource(init))
        alias(value, init, getShape(init));
      else
        define(value, getShape(init));
      step.results.push_back(getBuffer(value));
    }
  }

  /// A kernel takes the dynamic dimensions of its tensors, then its own sizes.
  void add(DispatchOp op) {
    schedule::Dispatch dispatch{.kernel = getKernel(op.getKernelName()),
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
         llvm::zip(op.getKernels().getAsRange<SymbolRefAttr>(), op.getBlocks()))
      launch.variants.push_back(
          {getKernel(name.getLeafReference()), sizes.get(blocks)});
    addBuffers(op, launch);
    for (Value size : op.getSizes())
      launch.sizes.push_back(sizes.get(size));
    for (auto [parameter, reads] : llvm::zip(op.getParameters(), op.getReads()))
      launch.reads.push_back({stored.get(parameter), sizes.get(reads)});
    result.steps.emplace_back(std::move(launch));
  }

  /// The runtime adds the gradients to the outputs.
  void add(func::ReturnOp op) {
    for (auto [name, value] :
         llvm::zip(getOutputNames(entry), op.getOperands()))
      if (!isa<StoredType>(value.getType()))
        result.outputs.push_back({name, getShape(value), getBuffer(value)});
  }

  func::FuncOp entry;
  SymbolTable kernels;
  schedule::Schedule result;
  SizeTable sizes;
  ParameterTable stored;
  DenseMap<Value, Tensor> tensors;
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
