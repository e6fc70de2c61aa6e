// Evaluates a schedule's sizes for given input shapes.

#include "Plan/Sizes.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;
using Op = Size::Op;

Sizes::Value Sizes::apply(Op op, int64_t a, int64_t b) {
  using Wide = __int128;
  auto narrow = [](Wide wide) {
    return Value{int64_t(wide), wide == int64_t(wide) ? nullptr : "overflows"};
  };
  bool divides =
      op == Op::Div || op == Op::FloorDiv || op == Op::CeilDiv || op == Op::Rem;
  if (divides && b == 0)
    return {0, "divides by zero"};
  bool negative = (a < 0) != (b < 0);
  switch (op) {
  case Op::Add:
    return narrow(Wide(a) + b);
  case Op::Sub:
    return narrow(Wide(a) - b);
  case Op::Mul:
    return narrow(Wide(a) * b);
  case Op::Div:
    return narrow(Wide(a) / b);
  case Op::FloorDiv:
    return narrow(Wide(a) / b - (negative && Wide(a) % b != 0));
  case Op::CeilDiv:
    return narrow(Wide(a) / b + (!negative && Wide(a) % b != 0));
  case Op::Rem:
    return narrow(Wide(a) % b);
  case Op::Min:
    return {std::min(a, b)};
  case Op::Max:
    return {std::max(a, b)};
  case Op::Equal:
    return {a == b};
  case Op::Less:
    return {a < b};
  case Op::And:
    return {a & b};
  case Op::Or:
    return {a | b};
  case Op::Xor:
    return {a ^ b};
  case Op::Constant:
  case Op::Dim:
  case Op::Select:
    break;
  }
  return {0, "has an unknown operation"};
}

Sizes::Value Sizes::evaluate(const Size &size) const {
  if (size.op == Op::Constant)
    return {size.value};
  if (size.op == Op::Dim)
    return {shapes[size.value][size.axis]};
  Value a = values[size.operands[0]], b = values[size.operands[1]];
  if (a.fault)
    return a;
  if (size.op == Op::Select)
    return a.number ? b : values[size.operands[2]];
  return b.fault ? b : apply(size.op, a.number, b.number);
}

Sizes::Sizes(const Schedule &schedule, const InputShapes &shapes, Checks checks)
    : schedule(schedule), shapes(shapes) {
  values.reserve(schedule.sizes.size());
  for (const Size &size : schedule.sizes)
    values.push_back(evaluate(size));
  for (const Check &check : schedule.checks)
    if (checks == Checks::Run && !get(check.condition))
      refuse(check.message);
}

int64_t Sizes::get(SizeId id) const {
  if (values[id].fault)
    refuse(concat("a size in the model ", values[id].fault));
  return values[id].number;
}

int64_t Sizes::getExtent(SizeId id) const {
  if (get(id) < 0)
    refuse(concat("a size in the model is negative (", get(id), ")"));
  return get(id);
}

int64_t Sizes::countElements(std::span<const int64_t> shape) const {
  std::optional<int64_t> count = diecast::countElements(shape);
  if (!count)
    refuse(concat("a tensor of ", printShape(shape), " is too large"));
  return *count;
}

void Sizes::refuse(std::string_view cause) const {
  std::string inputs;
  // A KV cache has two inputs for each layer, all alike.
  constexpr size_t mostNamed = 8;
  for (size_t i = 0; i < std::min(shapes.size(), mostNamed); ++i)
    inputs += concat(i ? ", '" : "'", schedule.inputs[i].name, "' is ",
                     printShape(shapes[i]));
  if (shapes.size() > mostNamed)
    inputs += ", and so on";
  throw Error(concat("the model cannot run", inputs.empty() ? "" : " when ",
                     inputs, ": ", cause));
}

} // namespace diecast
