// Puts schedules and their files together by hand.

#include "Runtime/Builder.h"

#include "diecast/Checkpoint/Safetensors.h"

namespace diecast::test {

template <typename Item>
static uint32_t append(std::vector<Item> &list, Item item) {
  list.push_back(std::move(item));
  return list.size() - 1;
}

std::vector<float> makeRandom(int64_t count) {
  std::mt19937 random = makeGenerator(count);
  std::normal_distribution<float> normal(0, 0.2);
  std::vector<float> values(count);
  for (float &value : values)
    value = normal(random);
  return values;
}

SizeId Builder::addSize(Size size) {
  return append(schedule.sizes, std::move(size));
}

SizeId Builder::addConstant(int64_t value) { return addSize({.value = value}); }

SizeId Builder::addProduct(SizeId rows, int64_t columns) {
  return addSize({Size::Op::Mul, 0, 0, {rows, addConstant(columns)}});
}

BufferId Builder::addBuffer(SizeId elements, DType type) {
  return append(schedule.buffers, {type, elements});
}

BufferId Builder::addInput(const std::string &name, DType type) {
  BufferId buffer = addBuffer(
      addSize({.op = Size::Op::Dim, .value = std::ssize(schedule.inputs)}),
      type);
  schedule.inputs.push_back({name, {-1}, buffer});
  return buffer;
}

ParameterId Builder::addParameter(const std::string &name, const Shape &shape,
                                  const char *format, int64_t channelAxis,
                                  std::vector<float> values) {
  Encoding encoding =
      Encoding::get(shape, *Format::parse(format), {channelAxis});
  weights[name] = values.empty() ? makeRandom(encoding.getNumElements())
                                 : std::move(values);
  return append(schedule.parameters, {{name}, encoding, encoding});
}

BufferId Builder::addDecode(ParameterId id) {
  BufferId result =
      addBuffer(addConstant(schedule.parameters[id].gather.getNumElements()));
  schedule.steps.emplace_back(Decode{id, result});
  return result;
}

void Builder::outputParameters() {
  schedule.groups = {{"all", {}}};
  schedule.steps = {GatherStart{0}, GatherWait{0}};
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    schedule.groups[0].parameters.push_back(id);
    BufferId result = addDecode(id);
    schedule.outputs.push_back(
        {schedule.parameters[id].names[0], {getLength(result)}, result});
  }
  schedule.steps.emplace_back(Release{0});
}

void Builder::saveWeights(const std::string &path) const {
  std::vector<TensorView> tensors;
  tensors.reserve(schedule.parameters.size());
  for (const Parameter &parameter : schedule.parameters)
    if (!parameter.copyOf)
      tensors.push_back({parameter.names[0],
                         {DType::F32},
                         parameter.storage.shape,
                         weights.at(parameter.names[0]).data()});
  writeSafetensors(tensors, path);
}

} // namespace diecast::test
