// Builds and trains a model whose gradients are its inputs.

#include "Runtime/Trainee.h"

#include "Runtime/TinyModel.h"

#include <cstring>

namespace diecast::test {

ParameterId Trainee::addTrainable(const std::string &name, const Shape &shape,
                                  const char *storage, const char *gather,
                                  DType reduce, std::vector<float> values) {
  ParameterId id = addParameter(name, shape, storage, 0, std::move(values));
  Encoding &encoding = schedule.parameters[id].gather;
  encoding = Encoding::get(shape, *Format::parse(gather), {0});
  BufferId buffer = addBuffer(addConstant(encoding.getNumElements()), reduce);
  schedule.inputs.push_back({name, shape, buffer});
  std::string type(getName(reduce));
  if (!std::ranges::count(schedule.reductions, type, &Reduction::name))
    schedule.reductions.push_back({type, {}});
  std::ranges::find(schedule.reductions, type, &Reduction::name)
      ->gradients.push_back({id, buffer});
  return id;
}

void Trainee::addCopy(ParameterId id, const char *gather) {
  Parameter copy = schedule.parameters[id];
  copy.gather = Encoding::get(copy.storage.shape, *Format::parse(gather), {1});
  copy.copyOf = id;
  schedule.parameters.push_back(copy);
}

void Trainee::finish() {
  TinyModel tiny;
  library = tiny.library;
  schedule.architecture = tiny.schedule.architecture;
  schedule.kernels = {{"fate", {"it was fated to fail"}}};
  schedule.groups = {{"forward", {}}, {"backward", {}}};
  std::vector<Step> &steps = schedule.steps;
  steps = {GatherStart{0}, GatherWait{0}, Release{0}};
  for (ReductionId id = 0; id < schedule.reductions.size(); ++id)
    steps.emplace_back(ReduceStart{id});
  steps.insert(steps.end(), {GatherStart{0}, GatherStart{1}});
  steps.emplace_back(Dispatch{0, {addInput("fate", DType::I64)}, {}, {}, ""});
  steps.insert(steps.end(), {GatherWait{0}, GatherWait{1}});
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    const Parameter &parameter = schedule.parameters[id];
    if (!parameter.storage.shape.empty())
      schedule.groups[parameter.copyOf.has_value()].parameters.push_back(id);
    BufferId result = addDecode(id);
    schedule.outputs.push_back(
        {parameter.names[0] + (parameter.copyOf ? " copy" : ""),
         {getLength(result)},
         result});
  }
  steps.insert(steps.end(), {Release{0}, Release{1}});
  for (ReductionId id = 0; id < schedule.reductions.size(); ++id)
    steps.emplace_back(ReduceWait{id});
}

Trainee makeMixedTrainee() {
  Trainee model;
  model.addTrainable("large", {301, 257}, "fp32", "bf16");
  model.addTrainable("own slot", {5, 3});
  model.addTrainable("one row", {1, 7}, "bf16", "bf16", DType::BF16);
  model.addTrainable("half", {9}, "fp16", "fp8_e5m2:tensor", DType::F16);
  model.addTrainable("tensor", {5, 4}, "fp32", "fp8_e4m3:tensor", DType::BF16);
  model.addTrainable("scalar", {}, "fp32", "bf16");
  model.addTrainable("empty", {0, 3});
  model.addTrainable("blocks", {130, 9}, "bf16", "fp8_e4m3:block");
  model.addCopy(model.addTrainable("mx", {100, 40}, "fp32", "mxfp8"), "mxfp8");
  model.addCopy(model.addTrainable("short mx", {6, 64}, "fp32", "mxfp8"),
                "mxfp8");
  model.addCopy(model.addParameter("frozen", {70, 33}, "mxfp8"), "mxfp8");
  model.finish();
  return model;
}

Trainer::Trainer(const Artifact &artifact, const SessionOptions &options,
                 const std::string &weights)
    : session(artifact, options), schedule(artifact.schedule) {
  session.loadWeights(weights);
}

void Trainer::setGradients(const MakeGradient &makeGradient, int64_t fate) {
  std::vector<std::vector<TensorView>> views;
  for (int64_t rank : session.getLocalRanks()) {
    views.emplace_back();
    for (const Input &input : schedule.inputs) {
      TensorView view{input.name,
                      {schedule.buffers[input.buffer].type},
                      input.name == "fate" ? Shape{1} : input.shape};
      std::byte *data = inputs.emplace_back(view.getByteSize()).data();
      int64_t count = view.getNumElements();
      if (input.name == "fate")
        std::memcpy(data, &fate, sizeof(fate));
      else
        storeFloats(std::span<const float>(makeGradient
                                               ? makeGradient(rank, count)
                                               : makeRandom(count + rank))
                        .first(count),
                    view.element.type, data);
      view.data = data;
      views.back().push_back(view);
    }
  }
  session.setInputs(views);
}

void Trainer::descend(float rate) {
  for (int64_t rank : session.getLocalRanks()) {
    std::vector<TensorView> outputs = session.getOutputs(rank);
    size_t next = schedule.outputs.size();
    for (const MasterShard &master : session.getMasters(rank)) {
      std::vector<float> values = getFloats(master);
      std::vector<float> gradient = getFloats(outputs[next++]);
      for (size_t i = 0; i < values.size(); ++i)
        values[i] -= rate * gradient[i];
      if (master.isSharded || rank == session.getLocalRanks().front())
        storeFloats(values, master.type, master.data);
    }
  }
}

std::vector<std::string> Trainer::train() {
  setGradients();
  session.run();
  descend(0.5);
  // One process speaks for all.
  if (session.getLocalRanks().front() == 0)
    session.markMastersChanged();
  session.run();
  std::vector<std::string> results;
  for (int64_t rank : session.getLocalRanks()) {
    std::string &bytes = results.emplace_back();
    for (const TensorView &output : session.getOutputs(rank))
      bytes.append(static_cast<const char *>(output.data),
                   output.getByteSize());
  }
  std::string shared = std::to_string(session.getFigures().allReduces);
  size_t position = 0;
  for (const MasterShard &master :
       session.getMasters(session.getLocalRanks().front())) {
    TensorView whole{"", {master.type}, master.wholeShape};
    std::string bytes(whole.getByteSize(), '\0');
    session.gatherMaster(position++, bytes.data());
    shared += bytes;
  }
  for (bool backward : {false, true})
    for (std::byte scale : session.gatherScales("mx", "cuda", backward).bytes)
      shared += char(scale);
  for (std::string &bytes : results)
    bytes += shared;
  return results;
}

std::vector<float> getFloats(const TensorView &tensor) {
  std::vector<float> values(tensor.getNumElements());
  loadFloats(tensor.element.type, tensor.data, values);
  return values;
}

std::vector<float> getFloats(const MasterShard &master) {
  return getFloats(TensorView{"", {master.type}, master.shape, master.data});
}

} // namespace diecast::test
