// Matches a caller's tensors to a model's inputs.

#include "Inputs.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {

static bool fits(const std::vector<int64_t> &shape,
                 const std::vector<int64_t> &pattern) {
  return countElements(shape) &&
         std::ranges::equal(shape, pattern, [](int64_t found, int64_t wanted) {
           return wanted < 0 || found == wanted;
         });
}

static void checkType(const schedule::Input &input, ElementType given,
                      DType type) {
  auto refuse = [&](const std::string &remedy) {
    return Error(concat("input '", input.name, "' is ", given.getName(),
                        ", but the model expects ", getName(type), remedy));
  };
  if (!given.widensTo(type))
    throw refuse("; convert it, since inputs are only ever widened");
  // IR that lists no types has signless integers, which its ops interpret.
  if (!input.otherTypes || (given.type == type && !given.isUnsigned))
    return;
  if (!std::ranges::count(*input.otherTypes, given.getName()))
    throw refuse(concat(", and could compute something else from ",
                        given.getName(), "; convert it if ", getName(type),
                        " is meant, or export the model for that type"));
}

BoundInputs bindInputs(const schedule::Schedule &schedule,
                       std::span<const TensorView> tensors,
                       std::span<const TensorView> defaults) {
  BoundInputs bound;
  for (const schedule::Input &input : schedule.inputs) {
    DType type = schedule.buffers[input.buffer].type;
    const TensorView *tensor = nullptr;
    for (std::span list : {defaults, tensors})
      if (auto found = std::ranges::find(list, input.name, &TensorView::name);
          found != list.end())
        tensor = &*found;
    if (!tensor) {
      std::vector<std::string> names;
      for (const TensorView &other : tensors)
        names.push_back(other.name);
      throw Error(concat("input '", input.name, "' is missing: expected ",
                         getName(type), " ", printShape(input.shape),
                         " under that name, found ", printNames(names)));
    }
    if (!fits(tensor->shape, input.shape))
      throw Error(concat("input '", input.name, "' has shape ",
                         printShape(tensor->shape), ", but the model expects ",
                         printShape(input.shape),
                         "; reshape it, or export the model for this shape"));
    checkType(input, tensor->element, type);

    int64_t count = tensor->getNumElements();
    // The kernels' ABI has no const, but no step writes to an input.
    void *data = const_cast<void *>(tensor->data);
    if (tensor->element.type != type || type == DType::Bool)
      data =
          bound.converted.emplace_back(count * getByteWidth(type), "an input")
              .get();
    bound.shapes.push_back(tensor->shape);
    bound.given.push_back({tensor->element, tensor->data, count});
    bound.data.push_back(data);
  }
  return bound;
}

void BoundInputs::convert(const schedule::Schedule &schedule,
                          size_t position) const {
  const GivenInput &input = given[position];
  if (data[position] != input.data)
    widen(input.element, input.data,
          schedule.buffers[schedule.inputs[position].buffer].type,
          data[position], input.count);
}

} // namespace diecast
