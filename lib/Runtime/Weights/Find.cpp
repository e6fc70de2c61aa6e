// Matches a model's weights to the tensors of a checkpoint, or of the caller.

#include "Weights/Find.h"

#include "Training/Masters.h"
#include "Weights/MarkTensors.h"
#include "diecast/Checkpoint/Marks.h"
#include "diecast/Support/Spelling.h"

namespace diecast {

using namespace schedule;

std::string describeFormats(const Parameter &parameter) {
  return concat(parameter.storage.format.getName(), " then ",
                parameter.gather.format.getName());
}

/// The parameters that are no copies, and then the residents.
static std::vector<WeightRequest> listRequests(const Schedule &schedule) {
  std::vector<WeightRequest> requests;
  for (const Parameter &parameter : schedule.parameters)
    if (!parameter.copyOf)
      requests.push_back({parameter.names, parameter.storage.shape});
  for (const Resident &resident : schedule.residents)
    requests.push_back({resident.names, resident.shape,
                        schedule.buffers[resident.buffer].type});
  return requests;
}

static bool holdsGatheredForm(const SavedTensor &tensor,
                              const Parameter &parameter) {
  return hasMark(tensor.getParts().front().codes, formatsMark,
                 describeFormats(parameter)) &&
         tensor.holds(parameter.gather);
}

/// Empty unless a session saved this very form.
static std::optional<SavedTensor> findSavedCopy(const Checkpoint &checkpoint,
                                                const Parameter &copy) {
  // Another artifact of the same model may have numbered its copies otherwise.
  std::string prefix = copy.names.front() + copyInfix;
  for (auto saved = checkpoint.tensors.lower_bound(prefix);
       saved != checkpoint.tensors.end() && saved->first.starts_with(prefix);
       ++saved) {
    if (!hasMark(saved->second, formatsMark, describeFormats(copy)))
      continue;
    WeightRequest request{{saved->first}, copy.gather.shape};
    std::optional<SavedTensor> tensor =
        std::move(findSavedWeights(checkpoint, {&request, 1}).tensors.front());
    if (holdsGatheredForm(*tensor, copy))
      return tensor;
  }
  return std::nullopt;
}

/// Takes a tensor for each of listRequests.
static FoundWeights addCopies(const Schedule &schedule,
                              const Checkpoint &checkpoint,
                              SavedWeights saved) {
  FoundWeights found{std::move(saved)};
  std::vector<ParameterId> trainable = findTrainable(schedule);
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    const Parameter &parameter = schedule.parameters[id];
    // A master needs the values as they are stored.
    bool isFrozen =
        !std::ranges::binary_search(trainable, parameter.copyOf.value_or(id));
    if (parameter.copyOf) {
      // Beside new values of its original, a saved copy would be stale.
      std::optional<SavedTensor> copy =
          found.isGathered[*parameter.copyOf]
              ? findSavedCopy(checkpoint, parameter)
              : std::nullopt;
      found.tensors.insert(found.tensors.begin() + id,
                           copy ? copy : found.tensors[*parameter.copyOf]);
    }
    found.isGathered.push_back(
        isFrozen && found.tensors[id] &&
        holdsGatheredForm(*found.tensors[id], parameter));
  }
  return found;
}

static FoundWeights findAll(const Artifact &artifact,
                            const Checkpoint &checkpoint) {
  const Schedule &schedule = artifact.schedule;
  RestOfModel rest{schedule.unread};
  return addCopies(schedule, checkpoint,
                   findSavedWeights(checkpoint, listRequests(schedule),
                                    artifact.constants, &rest));
}

/// With no tensor required, a misspelt name would otherwise change nothing, and
/// go unnoticed.
static FoundWeights findSome(const Schedule &schedule,
                             const Checkpoint &checkpoint) {
  std::vector<WeightRequest> requests = listRequests(schedule);
  std::vector<std::string> names;
  for (WeightRequest &request : requests) {
    request.isOptional = true;
    std::ranges::copy(request.names, std::back_inserter(names));
  }
  SavedWeights saved = findSavedWeights(checkpoint, requests);
  std::erase_if(saved.unusedTensors, [](const FileTensor &tensor) {
    return tensor.name.find(copyInfix) != std::string::npos;
  });
  if (saved.unusedTensors.empty())
    return addCopies(schedule, checkpoint, std::move(saved));
  const FileTensor &unused = saved.unusedTensors.front();
  std::optional<std::string> nearest = findNearest(unused.name, names);
  throw Error(concat(
      "the model takes no ", unused.describe(),
      nearest ? concat(", and its nearest name is '", *nearest, "'") : "",
      "; use the model's own name, or leave the tensor out"));
}

FoundWeights findWeights(const Artifact &artifact, const std::string &path) {
  Checkpoint checkpoint = path.empty() ? Checkpoint() : openCheckpoint(path);
  restoreMarks(checkpoint);
  return findAll(artifact, checkpoint);
}

FoundWeights findWeights(const Artifact &artifact, Checkpoint tensors,
                         Coverage coverage) {
  // These are the model's own, whatever their names look like.
  if (artifact.schedule.unread)
    for (const std::string &name : *artifact.schedule.unread)
      tensors.tensors.erase(name);
  restoreMarks(tensors);
  FoundWeights found = coverage == Coverage::All
                           ? findAll(artifact, tensors)
                           : findSome(artifact.schedule, tensors);
  found.isInMemory = true;
  return found;
}

} // namespace diecast
