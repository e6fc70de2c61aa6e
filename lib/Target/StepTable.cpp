// Lists a schedule's steps, and the kernels that they call.

#include "StepTable.h"

#include "diecast/Dialect/Analysis/InPlace.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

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

void StepTable::add(EncodeOp op) { stored.add(op); }

void StepTable::add(GatherStartOp op) {
  result.steps.emplace_back(schedule::GatherStart{stored.add(op)});
}

void StepTable::add(GatherWaitOp op) {
  result.steps.emplace_back(schedule::GatherWait{stored.add(op)});
}

void StepTable::add(ReleaseOp op) {
  result.steps.emplace_back(schedule::Release{stored.get(op.getToken())});
}

void StepTable::add(ReduceStartOp op) {
  auto gradients = llvm::map_to_vector(
      op.getGradients(), [&](Value gradient) { return buffers.get(gradient); });
  result.steps.emplace_back(schedule::ReduceStart{stored.add(op, gradients)});
}

void StepTable::add(ReduceWaitOp op) {
  result.steps.emplace_back(schedule::ReduceWait{stored.get(op.getToken())});
}

void StepTable::add(CastOp op) {
  result.steps.emplace_back(
      schedule::Decode{stored.get(op.getSource()), buffers.defineStatic(op)});
}

void StepTable::add(LookupOp op) {
  result.steps.emplace_back(
      schedule::Lookup{stored.get(op.getTable()), buffers.get(op.getIndices()),
                       buffers.define(op, buffers.getShape(op.getInit())),
                       describePlace(op.getLoc())});
}

void StepTable::add(FusedGemmOp op) {
  auto getOptional = [&](Value value) {
    return value ? std::optional(buffers.get(value)) : std::nullopt;
  };
  std::vector<SizeId> input = buffers.getShape(op.getInput());
  result.steps.emplace_back(schedule::FusedGemm{
      .parameter = stored.get(op.getWeight()),
      .contractionAxis = static_cast<int64_t>(op.getAxis()),
      .firstRow = op.getFirstRow(),
      .firstColumn = op.getFirstColumn(),
      .m = sizes.getProduct(ArrayRef(input).drop_back()),
      .n = op.getType().getShape().back(),
      .k = op.getInput().getType().getShape().back(),
      .compute = *getDType(op.getCompute()),
      .output = *getDType(op.getOutput()),
      .input = buffers.get(op.getInput()),
      .bias = getOptional(op.getBias()),
      .result = buffers.define(op.getResult(), buffers.getShape(op.getInit())),
      .experts = getOptional(op.getExperts()),
      .rowAxes = op.getNumRowAxes() > 1 ? std::optional(op.getNumRowAxes())
                                        : std::nullopt});
}

void StepTable::add(MergedGemmOp op) {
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
    buffers.alias(outer, inner, buffers.getShape(inner));
}

void StepTable::add(MatmulOp op) {
  std::vector<SizeId> lhs = buffers.getShape(op.getLhs());
  std::vector<SizeId> shape = buffers.getShape(op.getInit());
  size_t batch = op.getRhs().getType().getRank() - 2;
  result.steps.emplace_back(schedule::Matmul{
      .contractionAxis = static_cast<int64_t>(op.getAxis()),
      .batch = sizes.getProduct(ArrayRef(lhs).take_front(batch)),
      .m = sizes.getProduct(ArrayRef(lhs).drop_front(batch).drop_back()),
      .n = shape.back(),
      .k = lhs.back(),
      .lhs = buffers.get(op.getLhs()),
      .rhs = buffers.get(op.getRhs()),
      .result = buffers.define(op, shape)});
}

void StepTable::add(TransposedMatmulOp op) {
  std::vector<SizeId> shape = buffers.getShape(op.getInit());
  result.steps.emplace_back(
      schedule::Matmul{.batch = sizes.getProduct(ArrayRef(shape).drop_back(2)),
                       .m = shape.end()[-2],
                       .n = shape.back(),
                       .k = buffers.getShape(op.getLhs()).end()[-2],
                       .lhs = buffers.get(op.getLhs()),
                       .rhs = buffers.get(op.getRhs()),
                       .result = buffers.define(op, shape),
                       .lhsAxis = 0,
                       .compute = getDType(op.getCompute())});
}

void StepTable::add(AttentionOp op) {
  buffers.define(op, buffers.getShape(op.getInit()));
  auto layouts = llvm::to_vector(op.getLayouts().getAsValueRange<StringAttr>());
  Value values[] = {op.getQuery(), op.getKey(), op.getValue(), op,
                    op.getMask()};
  auto getExtent = [&](size_t tensor, char axis) {
    size_t at = layouts[tensor].find(axis);
    return at == StringRef::npos ? sizes.getConstant(1)
                                 : buffers.getShape(values[tensor])[at];
  };
  auto getOperand = [&](size_t tensor) {
    return schedule::Operand{buffers.get(values[tensor]),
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

void StepTable::add(UpdateOp op) {
  std::vector<SizeId> shape = buffers.getShape(op.getState());
  size_t axis = op.getAxis();
  SizeId inner = sizes.getProduct(ArrayRef(shape).drop_front(axis + 1));
  auto getColumns = [&](SizeId extent) {
    return sizes.getProduct({extent, inner});
  };
  result.steps.emplace_back(schedule::Update{
      .rows = sizes.getProduct(ArrayRef(shape).take_front(axis)),
      .columns = getColumns(shape[axis]),
      .first = getColumns(sizes.get(op.getOffset())),
      .count = getColumns(buffers.getShape(op.getPart())[axis]),
      .state = buffers.get(op.getState()),
      .part = buffers.get(op.getPart()),
      .result = buffers.define(op, shape)});
}

schedule::KernelId StepTable::getKernel(StringRef name) {
  auto [found, isNew] = kernelIds.try_emplace(name, result.kernels.size());
  if (isNew)
    result.kernels.push_back(describeKernel(kernels.lookup(name)));
  return found->second;
}

template <typename Op, typename Step>
void StepTable::addBuffers(Op op, Step &step) {
  for (Value input : op.getInputs())
    step.inputs.push_back(buffers.get(input));
  for (auto [value, init] : llvm::zip(op.getResults(), op.getInits())) {
    // The kernel may add to such a destination.
    if (buffers.has(init) && getUnsharedSource(init))
      buffers.alias(value, init, buffers.getShape(init));
    else
      buffers.define(value, buffers.getShape(init));
    step.results.push_back(buffers.get(value));
  }
}

/// A kernel takes the dynamic dimensions of its tensors, then its own sizes.
void StepTable::add(DispatchOp op) {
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
         llvm::zip(type.getShape(), buffers.getShape(operand)))
      if (ShapedType::isDynamic(size))
        dispatch.sizes.push_back(id);
  }
  result.steps.emplace_back(std::move(dispatch));
}

void StepTable::add(LaunchOp op) {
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

void StepTable::translate(Operation &op) {
  TypeSwitch<Operation *>(&op)
      .Case<EncodeOp, GatherStartOp, GatherWaitOp, ReleaseOp, ReduceStartOp,
            ReduceWaitOp, CastOp, LookupOp, FusedGemmOp, MergedGemmOp, MatmulOp,
            TransposedMatmulOp, AttentionOp, UpdateOp, DispatchOp, LaunchOp>(
          [&](auto typed) { add(typed); })
      .Default([&](Operation *other) { buffers.translate(other); });
}
