// Checks that a schedule can be executed.

#include "diecast/Artifact/Verify.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Numerics/AttentionLayout.h"
#include "diecast/Numerics/MatrixScales.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast::schedule {
namespace {

size_t countOperands(Size::Op op) {
  if (op == Size::Op::Constant || op == Size::Op::Dim)
    return 0;
  return op == Size::Op::Select ? 3 : 2;
}

class Verifier {
public:
  explicit Verifier(const Schedule &schedule)
      : schedule(schedule), buffers(schedule.buffers.size()),
        groups(schedule.groups.size()), groupOf(schedule.parameters.size()),
        reductions(schedule.reductions.size()),
        isTrainable(schedule.parameters.size()) {}

  void run() {
    require(schedule.ranks >= 1 && schedule.ranks <= maxRanks, "expected 1 to ",
            maxRanks, " ranks, found ", schedule.ranks);
    require(isGpu() || schedule.target == "cpu", "there is no target '",
            schedule.target, "'");
    checkAll("size", schedule.sizes);
    checkAll("check", schedule.checks);
    checkAll("buffer", schedule.buffers);
    checkAll("input", schedule.inputs);
    checkAll("resident", schedule.residents);
    checkAll("parameter", schedule.parameters);
    checkAll("group", schedule.groups);
    section = "parameter";
    for (position = 0; position < groupOf.size(); ++position)
      checkCopy(schedule.parameters[position]);
    checkAll("reduction", schedule.reductions);
    if (isGpu())
      checkAll("kernel", schedule.kernels);
    checkAll("step", schedule.steps);
    checkAll("output", schedule.outputs);
    section = "group";
    for (position = 0; position < groups.size(); ++position)
      require(groups[position] != Phase::Started,
              "its gather is started and never waited for");
    section = "reduction";
    for (position = 0; position < reductions.size(); ++position)
      require(reductions[position] == Phase::Done, "it is never waited for");
  }

private:
  enum class BufferState : uint8_t { Unwritten, Written, ReadOnly };
  /// Of a gather or a reduction.
  enum class Phase : uint8_t { Idle, Started, Done };

  template <typename... Pieces>
  void require(bool holds, const Pieces &...pieces) const {
    if (!holds)
      throw Error(concat("invalid schedule: ",
                         section ? concat(section, " ", position, ": ") : "",
                         pieces..., "; compile the model again"));
  }

  template <typename List>
  auto &get(List &list, uint64_t id, const char *what) const {
    require(id < list.size(), "there is no ", what, " ", id);
    return list[id];
  }

  template <typename Item>
  void checkAll(const char *name, const std::vector<Item> &items) {
    section = name;
    for (position = 0; position < items.size(); ++position)
      check(items[position]);
  }

  void checkSizes(const std::vector<SizeId> &ids) const {
    for (SizeId id : ids)
      get(schedule.sizes, id, "size");
  }

  void checkShape(const std::vector<int64_t> &shape) const {
    require(countElements(shape).has_value(), "no tensor has the shape ",
            printShape(shape));
  }

  void checkPlain(DType type) const {
    require(isPlainFloat(type), "expected fp32, bf16 or fp16, found ",
            getName(type));
  }

  bool isGpu() const { return gpuabi::findTarget(schedule.target); }
  DType getType(BufferId id) const { return schedule.buffers[id].type; }

  void own(BufferId id) {
    BufferState &state = get(buffers, id, "buffer");
    require(state == BufferState::Unwritten, "buffer ", id, " has two owners");
    state = BufferState::ReadOnly;
  }

  void read(BufferId id) {
    require(get(buffers, id, "buffer") != BufferState::Unwritten, "buffer ", id,
            " is read before it is written");
  }

  const Encoding &readParameter(ParameterId id) const {
    std::optional<GroupId> group = get(groupOf, id, "parameter");
    const Parameter &parameter = schedule.parameters[id];
    require(!group || groups[*group] == Phase::Done, "'",
            parameter.names.front(), "' is read while it is not gathered");
    return parameter.gather;
  }

  void advance(GroupId id, Phase from, Phase to) {
    Phase &state = get(groups, id, "group");
    require(state == from, "expected group ", id,
            " to be started, waited for and released in that order");
    state = to;
  }

  /// Nothing writes a gradient once it has begun to be sent.
  void advanceReduction(ReductionId id, Phase from, Phase to) {
    Phase &state = get(reductions, id, "reduction");
    require(state == from, "expected reduction ", id,
            " to be started and waited for once, in that order");
    state = to;
    for (const Gradient &gradient : schedule.reductions[id].gradients) {
      read(gradient.buffer);
      buffers[gradient.buffer] = BufferState::ReadOnly;
    }
  }

  void check(const Size &size) {
    require(size.operands.size() == countOperands(size.op), "expected ",
            countOperands(size.op), " operands, found ", size.operands.size());
    for (SizeId operand : size.operands)
      require(operand < position, "operand ", operand, " does not come first");
    if (size.op == Size::Op::Dim)
      get(get(schedule.inputs, size.value, "input").shape, size.axis, "axis");
  }

  void check(const Check &item) { checkSizes({item.condition}); }
  void check(const Buffer &buffer) { checkSizes({buffer.elements}); }
  void check(const Input &input) { own(input.buffer); }

  void check(const Output &output) {
    checkSizes(output.shape);
    read(output.buffer);
  }

  void check(const Resident &resident) {
    require(!resident.names.empty(), "it has no name");
    checkShape(resident.shape);
    own(resident.buffer);
  }

  void check(const Encoding &encoding) {
    checkShape(encoding.shape);
    require(Format::parse(encoding.format.getName()).has_value(),
            encoding.format.getName(), " is not a format");
    size_t axes = encoding.format.isScaled() ? encoding.shape.size() : 0;
    require(encoding.group.size() == axes &&
                countElements(encoding.group).value_or(0) > 0,
            encoding.format.getName(), " ", printShape(encoding.shape),
            " cannot have scale groups of ", printShape(encoding.group));
  }

  void check(const Parameter &parameter) {
    require(!parameter.names.empty(), "it has no name");
    check(parameter.storage);
    check(parameter.gather);
    require(parameter.storage.shape == parameter.gather.shape,
            "its stored and gathered shapes differ");
  }

  void check(const Group &group) {
    for (ParameterId id : group.parameters) {
      require(!get(groupOf, id, "parameter"), "parameter ", id,
              " is already in a group");
      groupOf[id] = position;
    }
  }

  void checkCopy(const Parameter &copy) const {
    if (!copy.copyOf)
      return;
    const Parameter &original =
        get(schedule.parameters, *copy.copyOf, "parameter");
    require(*copy.copyOf < position && !original.copyOf,
            "expected a copy of an earlier parameter that is no copy itself");
    require(
        copy.names == original.names && copy.storage == original.storage &&
            groupOf[position].has_value() == groupOf[*copy.copyOf].has_value(),
        "expected the names, storage and sharding of parameter ", *copy.copyOf);
  }

  void check(const Reduction &reduction) {
    require(!reduction.gradients.empty(), "it has no gradient");
    for (auto [id, buffer] : reduction.gradients) {
      const Parameter &parameter = get(schedule.parameters, id, "parameter");
      const std::string &name = parameter.names.front();
      checkPlain(get(schedule.buffers, buffer, "buffer").type);
      require(getType(buffer) == getType(reduction.gradients.front().buffer),
              "its gradients' dtypes differ");
      require(!parameter.copyOf && !isTrainable[id], "'", name,
              "' is a copy, or has two gradients");
      require(isPlainFloat(parameter.storage.format.element), "'", name,
              "' cannot be trained in ", parameter.storage.format.getName());
      require(!groupOf[id] || !parameter.storage.shape.empty(), "the scalar '",
              name, "' is in a group");
      require(
          !std::ranges::count(schedule.outputs, "grad." + name, &Output::name),
          "an output has the name of the gradient of '", name, "'");
      isTrainable[id] = true;
    }
  }

  /// The limits are those of cuTensorMapEncodeTiled.
  void check(const Box &box) {
    require(box.rows == 0 ||
                (box.rows > 0 && box.rows <= 256 &&
                 (box.bytes == 64 || box.bytes == 128) && box.pitch > 0 &&
                 box.pitch <= UINT32_MAX && box.pitch % 16 == 0),
            "no tensor map has boxes of ", box.rows, " rows by ", box.bytes,
            " bytes, and a pitch of ", box.pitch);
  }

  void check(const Kernel &kernel) {
    require(kernel.threads >= 1 && kernel.threads <= 1024,
            "expected 1 to 1024 threads, found ", kernel.threads);
    require(kernel.sharedBytes >= 0 && kernel.sharedBytes <= INT32_MAX,
            "no block has ", kernel.sharedBytes, " bytes of shared memory");
    check(kernel.inputBox);
    check(kernel.shardBox);
  }

  void check(const Step &step) {
    require(std::holds_alternative<GatherStart>(step) ||
                std::holds_alternative<GatherWait>(step) ||
                std::holds_alternative<Release>(step) ||
                std::holds_alternative<ReduceStart>(step) ||
                std::holds_alternative<ReduceWait>(step) ||
                std::holds_alternative<Update>(step) ||
                std::holds_alternative<Launch>(step) == isGpu(),
            "it is not a step for the target ", schedule.target);
    BufferUses uses = getBufferUses(step);
    for (BufferId id : uses.reads)
      read(id);
    for (BufferId id : uses.writes) {
      BufferState &state = get(buffers, id, "buffer");
      require(state != BufferState::ReadOnly, "buffer ", id, " is read-only");
      require(std::ranges::count(uses.reads, id) == 0 &&
                  std::ranges::count(uses.writes, id) == 1,
              "result buffer ", id, " is used twice");
      state = BufferState::Written;
    }
    std::visit([&](const auto &item) { checkStep(item); }, step);
  }

  void checkStep(const GatherStart &step) {
    advance(step.group, Phase::Idle, Phase::Started);
  }

  void checkStep(const GatherWait &step) {
    advance(step.group, Phase::Started, Phase::Done);
  }

  void checkStep(const Release &step) {
    advance(step.group, Phase::Done, Phase::Idle);
  }

  void checkStep(const ReduceStart &step) {
    advanceReduction(step.reduction, Phase::Idle, Phase::Started);
  }

  void checkStep(const ReduceWait &step) {
    advanceReduction(step.reduction, Phase::Started, Phase::Done);
  }

  void checkStep(const Decode &step) {
    readParameter(step.parameter);
    if (!isFp8(getType(step.result)))
      checkPlain(getType(step.result));
  }

  void checkStep(const Lookup &step) {
    checkStep(Decode{step.parameter, step.result});
    require(getType(step.indices) == DType::I64,
            "expected int64 indices, found ", getName(getType(step.indices)));
  }

  void checkContraction(const Step &step, int64_t axis) const {
    require(axis == 0 || axis == 1, "there is no contraction axis ", axis);
    BufferUses uses = getBufferUses(step);
    for (BufferId id : uses.reads)
      checkPlain(getType(id));
    checkPlain(getType(uses.writes.front()));
  }

  void checkStep(FusedGemm step) {
    std::optional<BufferId> experts = std::exchange(step.experts, std::nullopt);
    checkContraction(step, step.contractionAxis);
    checkSizes({step.m});
    checkPlain(step.compute);
    checkPlain(step.output);
    const Encoding &weight = readParameter(step.parameter);
    int64_t rows = weight.getNumRows(), columns = weight.getNumColumns();
    if (experts) {
      require(getType(*experts) == DType::I64, "expected int64 experts, found ",
              getName(getType(*experts)));
      require(weight.shape.size() == 3, "expected a stack of matrices, found ",
              printShape(weight.shape));
      rows = weight.shape[1];
      columns = weight.shape[2];
    }
    auto fits = [](int64_t first, int64_t count, int64_t extent) {
      return first >= 0 && count >= 0 && count <= extent - first;
    };
    bool rowsAreOutputs = step.contractionAxis == 1;
    require(
        fits(step.firstRow, rowsAreOutputs ? step.n : step.k, rows) &&
            fits(step.firstColumn, rowsAreOutputs ? step.k : step.n, columns),
        "the window lies outside the weight ", printShape(weight.shape));
    require(canFuseAlong(weight, step.contractionAxis,
                         rowsAreOutputs ? step.firstColumn : step.firstRow,
                         experts.has_value()),
            "the weight's scale varies along the contraction, other than in "
            "steps of 1 or ",
            scaleStep);
  }

  void checkStep(const Matmul &step) {
    checkContraction(step, step.contractionAxis);
    checkSizes({step.batch, step.m, step.n, step.k});
    require(!schedule.reductions.empty() || (!step.lhsAxis && !step.compute),
            "only training takes a product with lhsAxis or compute");
    checkContraction(step, step.lhsAxis.value_or(1));
    if (step.compute)
      checkPlain(*step.compute);
    else
      require(getType(step.lhs) == getType(step.rhs),
              "the operands' dtypes differ");
  }

  void checkStep(const Attention &step) {
    checkSizes({step.batch, step.heads, step.keyHeads, step.queries, step.keys,
                step.depth, step.valueDepth});
    checkPlain(step.compute);
    checkPlain(step.scores);
    for (std::optional<SizeId> bound : {step.shift, step.window})
      if (bound) {
        require(step.causal, "it has a shift or a window, but is not causal");
        checkSizes({*bound});
      }
    const AttentionAxes *axes = attentionAxes;
    for (const Operand *operand :
         {&step.query, &step.key, &step.value, &step.result,
          step.mask ? &*step.mask : nullptr}) {
      if (!operand)
        break;
      require((axes++)->allows(operand->layout), "'", operand->layout,
              "' is no layout for buffer ", operand->buffer);
      if (!operand->layout.ends_with('k') ||
          getType(operand->buffer) != DType::Bool)
        checkPlain(getType(operand->buffer));
    }
  }

  void checkStep(const Update &step) {
    checkSizes({step.rows, step.columns, step.first, step.count});
    require(getType(step.part) == getType(step.state) &&
                getType(step.result) == getType(step.state),
            "the operands' dtypes differ");
  }

  void checkStep(const Dispatch &step) {
    get(schedule.kernels, step.kernel, "kernel");
    checkSizes(step.sizes);
  }

  void checkStep(const MergedGemm &step) {
    require(!step.products.empty(), "it has no product");
    auto getTraits = [](const FusedGemm &product) {
      return std::tuple(product.input, product.m, product.k, product.compute,
                        product.contractionAxis);
    };
    for (const FusedGemm &product : step.products) {
      checkStep(product);
      require(!product.experts &&
                  getTraits(product) == getTraits(step.products.front()),
              "expected products of one input, and no experts");
    }
    if (!step.epilogue)
      return;
    const Dispatch &epilogue = *step.epilogue;
    checkStep(epilogue);
    require(epilogue.results.size() == 1 &&
                epilogue.sizes.size() == epilogue.inputs.size() + 1,
            "expected an epilogue with one result, and a size for each buffer");
    for (size_t i = 0; i < step.products.size(); ++i)
      require(i < epilogue.inputs.size() &&
                  epilogue.inputs[i] == step.products[i].result &&
                  step.products[i].n == step.products.front().n,
              "expected an epilogue that takes products of one width first");
  }

  void checkStep(const Launch &step) {
    checkSizes(step.sizes);
    std::vector<int64_t> pitches;
    for (auto [parameter, elements] : step.reads) {
      const Encoding &encoding = readParameter(parameter);
      pitches.push_back(encoding.getCodes().getRowBytes());
      checkSizes({elements});
    }
    for (const Variant &variant : step.variants) {
      checkSizes({variant.blocks});
      const Kernel &kernel = get(schedule.kernels, variant.kernel, "kernel");
      require(!kernel.inputBox.rows || !step.inputs.empty(), "kernel ",
              variant.kernel, " has a box for an input that it is not given");
      require(!kernel.shardBox.rows || !pitches.empty(), "kernel ",
              variant.kernel,
              " has a box for a parameter that it is not given");
      for (int64_t pitch : pitches)
        require(!kernel.shardBox.rows || kernel.shardBox.pitch == pitch,
                "kernel ", variant.kernel, " expects a parameter with rows of ",
                kernel.shardBox.pitch, " bytes, found ", pitch);
    }
  }

  const Schedule &schedule;
  std::vector<BufferState> buffers;
  std::vector<Phase> groups;
  std::vector<std::optional<GroupId>> groupOf;
  std::vector<Phase> reductions;
  std::vector<bool> isTrainable;
  /// What is being checked.
  const char *section = nullptr;
  size_t position = 0;
};

} // namespace

void verify(const Schedule &schedule) { Verifier(schedule).run(); }

} // namespace diecast::schedule
