// Checks the lists that a schedule's steps refer to.

#include "Checker.h"

#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast::schedule {
namespace {

size_t countOperands(Size::Op op) {
  if (op == Size::Op::Constant || op == Size::Op::Dim)
    return 0;
  return op == Size::Op::Select ? 3 : 2;
}

class TableVerifier : Checker {
public:
  explicit TableVerifier(const Schedule &schedule)
      : Checker{schedule}, groupOf(schedule.parameters.size()),
        isTrainable(schedule.parameters.size()) {}

  GroupOfParameter run() {
    require(schedule.ranks >= 1 && schedule.ranks <= maxRanks, "expected 1 to ",
            maxRanks, " ranks, found ", schedule.ranks);
    require(isGpu() || schedule.target == "cpu", "there is no target '",
            schedule.target, "'");
    checkAll("size", schedule.sizes);
    checkAll("check", schedule.checks);
    checkAll("buffer", schedule.buffers);
    checkAll("resident", schedule.residents);
    checkAll("parameter", schedule.parameters);
    checkAll("group", schedule.groups);
    forEach("parameter", schedule.parameters,
            [&](const Parameter &parameter) { checkCopy(parameter); });
    checkAll("reduction", schedule.reductions);
    if (isGpu())
      checkAll("kernel", schedule.kernels);
    return groupOf;
  }

private:
  template <typename Item>
  void checkAll(const char *name, const std::vector<Item> &items) {
    forEach(name, items, [&](const Item &item) { check(item); });
  }

  void checkShape(const std::vector<int64_t> &shape) const {
    require(countElements(shape).has_value(), "no tensor has the shape ",
            printShape(shape));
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

  void check(const Resident &resident) {
    require(!resident.names.empty(), "it has no name");
    checkShape(resident.shape);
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

  GroupOfParameter groupOf;
  std::vector<bool> isTrainable;
};

} // namespace

GroupOfParameter verifyTables(const Schedule &schedule) {
  return TableVerifier(schedule).run();
}

} // namespace diecast::schedule
