// Hashes the parts of an artifact.

#include "diecast/Artifact/Fingerprint.h"

#include "ScheduleJson.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace diecast {

uint64_t hashBytes(std::string_view bytes) {
  return XXH64(bytes.data(), bytes.size(), /*seed=*/0);
}

Fingerprint::Fingerprint(const Artifact &artifact) {
  auto hash = [](const Json &json) { return hashBytes(printJson(json)); };
  const schedule::Schedule &schedule = artifact.schedule;
  Json json = schedule::toJson(schedule);
  target = hashBytes(schedule.target);
  processor = hash(Json::array({json["architecture"], json["features"]}));
  kernels = hashBytes(artifact.library);

  Json tensors = Json::array({hashBytes(artifact.constants)});
  for (const schedule::Parameter &parameter : schedule.parameters)
    if (!parameter.copyOf)
      tensors.push_back(
          Json::array({parameter.names, parameter.storage.shape}));
  for (const schedule::Input &input : schedule.inputs)
    tensors.push_back(Json::array({input.name, input.shape}));
  for (const schedule::Output &output : schedule.outputs)
    tensors.push_back(output.name);
  model = hash(tensors);

  Json formats = Json::array({json["parameters"], json["groups"]});
  for (const schedule::Reduction &reduction : schedule.reductions)
    for (auto [parameter, buffer] : reduction.gradients)
      formats.push_back(Json::array(
          {parameter, getName(schedule.buffers[buffer].type), reduction.name}));
  policy = hash(formats);

  for (const char *key : {"architecture", "features", "ranks"})
    json.erase(key);
  for (auto [list, key] : {std::pair("checks", "message"),
                           {"kernels", "failures"},
                           {"steps", "place"}})
    for (Json &item : json[list])
      item.erase(key);
  steps = hash(json);
}

} // namespace diecast
