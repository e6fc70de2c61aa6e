// The runtime's C API.

#include "diecast-c/Runtime.h"

#include "Boundary.h"
#include "ForkLock.h"
#include "Ranks.h"
#include "diecast/Distributed/GatherMode.h"
#include "diecast/Distributed/World.h"
#include "diecast/Runtime/Session.h"
#include "diecast/Runtime/Stats.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Message.h"

using namespace diecast;
using namespace diecast::capi;

static GatherMode parseGather(std::string_view name) {
  for (size_t mode = 0; mode < gatherModeNames.size(); ++mode)
    if (name == gatherModeNames[mode])
      return GatherMode(mode);
  throw Error(concat("expected auto, direct, collective or staged for gather, "
                     "found '",
                     name, "'"));
}

struct DiecastSession {
  DiecastSession(const char *folder, const DiecastSessionOptions &options,
                 std::optional<int> device,
                 const std::shared_ptr<Collectives> &collectives)
      : callsHost(collectives), artifact(readArtifact(folder)),
        session(artifact, {.ranks = collectives || joinsMpiJob() ? 0 : 1,
                           .gather = parseGather(options.gather ? options.gather
                                                                : "auto"),
                           .threads = options.threads,
                           .simulate = options.simulate,
                           .device = device,
                           .collectives = collectives}),
        rank(session.getLocalRanks().front()),
        shards(session.getMasters(rank)) {
    const schedule::Schedule &schedule = artifact.schedule;
    for (const schedule::Input &input : schedule.inputs)
      inputs.push_back(
          {input.name.c_str(), int32_t(schedule.buffers[input.buffer].type),
           int32_t(input.shape.size()), input.shape.data(), nullptr});
    for (const MasterShard &shard : shards) {
      rows.push_back({shard.names[0], {shard.type}, shard.shape, shard.data});
      std::vector<const char *> &names = aliases.emplace_back();
      for (const std::string &alias : std::span(shard.names).subspan(1))
        names.push_back(alias.c_str());
      names.push_back(nullptr);
    }
    for (size_t i = 0; i < shards.size(); ++i)
      masters.push_back({wrap(rows[i]), shards[i].firstRow,
                         shards[i].isSharded ? shards[i].wholeShape[0] : 1,
                         aliases[i].data()});
  }

  /// A host's collectives may need a lock that a forking thread holds, such as
  /// Python's. No child can use such a session, so a fork need not wait for it.
  std::shared_lock<std::shared_mutex> delayForks() const {
    return callsHost ? std::shared_lock<std::shared_mutex>()
                     : capi::delayForks();
  }

  bool callsHost;
  Artifact artifact;
  Session session;
  int64_t rank;
  std::vector<std::string> warnings;
  std::optional<uint64_t> mastersHash;
  bool hasMovedMasters = false;
  std::function<bool()> isInterrupted;

  /// The rest is what callers are given pointers to.
  std::vector<DiecastTensor> inputs;
  std::vector<MasterShard> shards;
  std::vector<TensorView> rows;
  std::vector<std::vector<const char *>> aliases;
  std::vector<DiecastMaster> masters;
  std::optional<std::vector<TensorView>> outputViews;
  std::vector<DiecastTensor> outputs;
  ArrangedScales scales;
  std::string stats;
};

template <typename Work>
static DiecastError *withSession(DiecastSession *session, const Work &work) {
  return guard([&] {
    DiecastSession &self = require(session, "a session");
    auto lock = self.delayForks();
    work(self);
  });
}

static DiecastError *
create(const char *artifact, const DiecastSessionOptions *options,
       std::optional<int> device, DiecastSession **result,
       std::optional<const DiecastCollectives *> host = {}) {
  return guard([&] {
    checkGiven(artifact, "an artifact's folder");
    DiecastSession *&session = require(result, "a place for the session");
    session = new DiecastSession(artifact,
                                 options ? *options : DiecastSessionOptions{},
                                 device, host ? unwrap(*host) : nullptr);
  });
}

DiecastError *diecastSessionCreate(const char *artifact,
                                   const DiecastSessionOptions *options,
                                   DiecastSession **result) {
  return create(artifact, options, std::nullopt, result);
}

DiecastError *diecastSessionCreateOnDevice(const char *artifact,
                                           const DiecastSessionOptions *options,
                                           int32_t device,
                                           DiecastSession **result) {
  return create(artifact, options, device, result);
}

DiecastError *diecastSessionCreateAsRank(const char *artifact,
                                         const DiecastSessionOptions *options,
                                         const DiecastCollectives *collectives,
                                         DiecastSession **result) {
  return create(artifact, options, std::nullopt, result, collectives);
}

void diecastSessionDestroy(DiecastSession *session) { delete session; }

DiecastError *diecastSessionLoadWeights(DiecastSession *session,
                                        const char *path) {
  return guard([&] {
    DiecastSession &self = require(session, "a session");
    self.mastersHash.reset();
    self.warnings = self.session.loadWeights(toString(path)).warnings;
  });
}

static DiecastError *takeWeights(DiecastSession *session,
                                 decltype(&Session::setWeights) take,
                                 const DiecastTensor *tensors,
                                 int64_t numTensors, void *stream) {
  return withSession(session, [&](DiecastSession &self) {
    std::vector<TensorView> views;
    self.session.together([&] { views = unwrap(tensors, numTensors); });
    self.warnings = (self.session.*take)(views, {&stream, 1}).warnings;
    self.mastersHash.reset();
  });
}

DiecastError *diecastSessionSetWeights(DiecastSession *session,
                                       const DiecastTensor *tensors,
                                       int64_t numTensors, void *stream) {
  return takeWeights(session, &Session::setWeights, tensors, numTensors,
                     stream);
}

DiecastError *diecastSessionReplaceWeights(DiecastSession *session,
                                           const DiecastTensor *tensors,
                                           int64_t numTensors, void *stream) {
  return takeWeights(session, &Session::replaceWeights, tensors, numTensors,
                     stream);
}

DiecastError *diecastSessionSaveWeights(DiecastSession *session,
                                        const char *path) {
  return guard([&] {
    checkGiven(path, "a path for the weights");
    require(session, "a session").session.saveWeights(path);
  });
}

DiecastError *diecastSessionShareFault(DiecastSession *session,
                                       const char *message) {
  return withSession(session, [&](DiecastSession &self) {
    self.session.together([&] {
      if (message)
        throw Error(message);
    });
  });
}

DiecastError *diecastSessionGetInputs(DiecastSession *session,
                                      const DiecastTensor **inputs,
                                      int64_t *numInputs) {
  return withSession(session, [&](DiecastSession &self) {
    checkGiven(numInputs, "a place for the number of inputs");
    require(inputs, "a place for the inputs") = self.inputs.data();
    *numInputs = std::ssize(self.inputs);
  });
}

DiecastError *diecastSessionSetInputs(DiecastSession *session,
                                      const DiecastTensor *inputs,
                                      int64_t numInputs,
                                      const DiecastTensor **outputs,
                                      int64_t *numOutputs) {
  return withSession(session, [&](DiecastSession &self) {
    self.outputViews.reset();
    self.outputs.clear();
    checkGiven(numOutputs, "a place for the number of outputs");
    const DiecastTensor *&result = require(outputs, "a place for the outputs");
    std::vector<TensorView> views = unwrap(inputs, numInputs);
    self.session.setInputs({&views, 1});
    self.outputViews = self.session.describeOutputs(self.rank);
    for (const TensorView &view : *self.outputViews)
      self.outputs.push_back(wrap(view));
    result = self.outputs.data();
    *numOutputs = std::ssize(self.outputs);
  });
}

/// Checks a destination for each of `outputs`, which are some of the session's.
static std::span<void *const>
checkDestinations(std::span<const DiecastTensor> outputs,
                  void *const *destinations, int64_t count,
                  const char *what = "outputs") {
  if (count != std::ssize(outputs) || (count && !destinations))
    throw Error(concat("expected a destination for each of ", outputs.size(),
                       " ", what, ", found ", destinations ? count : 0));
  for (size_t i = 0; i < outputs.size(); ++i) {
    DiecastTensor output = outputs[i];
    output.data = destinations[i];
    unwrap(output);
  }
  return {destinations, outputs.size()};
}

/// `prepare` sets the destinations, and `execute` runs.
static DiecastError *
run(DiecastSession *session, RunOptions options,
    const std::function<void(DiecastSession &)> &prepare,
    const std::function<void(Session &, const RunOptions &)> &execute) {
  return guard([&] {
    DiecastSession &self = require(session, "a session");
    auto lock = self.delayForks();
    if (!self.outputViews)
      throw Error("cannot run before diecastSessionSetInputs has succeeded");
    prepare(self);
    options.isInterrupted = self.isInterrupted;
    lock = {};
    execute(self.session, options);
    lock = self.delayForks();
    self.warnings = self.session.getFigures().warnings;
  });
}

static DiecastError *runWhole(DiecastSession *session,
                              void *const *destinations, int64_t count,
                              const RunOptions &options) {
  auto prepare = [&](DiecastSession &self) {
    std::span all = checkDestinations(self.outputs, destinations, count);
    self.session.setOutputs(self.rank,
                            all.first(all.size() - self.shards.size()));
    self.session.setGradientDestinations(self.rank,
                                         all.last(self.shards.size()));
  };
  return run(session, options, prepare, &Session::run);
}

DiecastError *diecastSessionRun(DiecastSession *session,
                                void *const *destinations,
                                int64_t numDestinations) {
  return runWhole(session, destinations, numDestinations, {});
}

DiecastError *diecastSessionEnqueue(DiecastSession *session,
                                    void *const *destinations,
                                    int64_t numDestinations, void *stream) {
  return runWhole(session, destinations, numDestinations,
                  {.streams = {&stream, 1}, .waits = false});
}

DiecastError *diecastSessionRunForward(DiecastSession *session,
                                       void *const *destinations,
                                       int64_t numDestinations, void *stream) {
  auto prepare = [&](DiecastSession &self) {
    std::span outputs(self.outputs.data(),
                      self.outputs.size() - self.shards.size());
    self.session.setOutputs(
        self.rank, checkDestinations(outputs, destinations, numDestinations));
  };
  return run(session, {.streams = {&stream, 1}}, prepare, &Session::runForward);
}

DiecastError *diecastSessionRunBackward(DiecastSession *session,
                                        const DiecastTensor *outputGradients,
                                        int64_t numOutputGradients,
                                        void *const *destinations,
                                        int64_t numDestinations, void *stream) {
  std::vector<TensorView> given;
  auto prepare = [&](DiecastSession &self) {
    given = unwrap(outputGradients, numOutputGradients);
    self.session.setGradientDestinations(
        self.rank,
        checkDestinations(std::span(self.outputs).last(self.shards.size()),
                          destinations, numDestinations));
  };
  return run(session, {.streams = {&stream, 1}}, prepare,
             [&](Session &each, const RunOptions &options) {
               each.runBackward({&given, 1}, options);
             });
}

DiecastError *diecastSessionWait(DiecastSession *session) {
  return guard([&] {
    DiecastSession &self = require(session, "a session");
    self.session.wait(self.isInterrupted);
  });
}

DiecastError *diecastSessionSetInterruptCheck(DiecastSession *session,
                                              bool (*check)(void *context),
                                              void *context) {
  return withSession(session, [&](DiecastSession &self) {
    self.isInterrupted = nullptr;
    if (check)
      self.isInterrupted = [=] { return check(context); };
  });
}

DiecastError *diecastSessionGetMasters(DiecastSession *session,
                                       const DiecastMaster **masters,
                                       int64_t *numMasters) {
  return withSession(session, [&](DiecastSession &self) {
    checkGiven(numMasters, "a place for the number of masters");
    require(masters, "a place for the masters") = self.masters.data();
    *numMasters = std::ssize(self.masters);
  });
}

static const MasterShard &getShard(const DiecastSession &self, int64_t index) {
  if (index < 0 || index >= std::ssize(self.shards))
    throw Error(concat("expected the index of one of ", self.shards.size(),
                       " masters, found ", index));
  return self.shards[index];
}

DiecastError *diecastSessionGetRowsPerRank(DiecastSession *session,
                                           int64_t index, int64_t *rows) {
  return withSession(session, [&](DiecastSession &self) {
    require(rows, "a place for the rows") = getShard(self, index).rowsPerRank;
  });
}

DiecastError *diecastSessionMoveMasters(DiecastSession *session,
                                        void *const *places,
                                        int64_t numPlaces) {
  return withSession(session, [&](DiecastSession &self) {
    std::vector<DiecastTensor> rows;
    rows.reserve(self.masters.size());
    for (const DiecastMaster &master : self.masters)
      rows.push_back(master.rows);
    self.session.together(
        [&] { checkDestinations(rows, places, numPlaces, "masters"); });
    self.session.moveMasters({places, rows.size()});
    for (size_t i = 0; i < rows.size(); ++i)
      self.masters[i].rows.data = places[i];
    self.hasMovedMasters = true;
  });
}

static uint64_t hashMasters(DiecastSession &self, void *stream) {
  if (self.hasMovedMasters)
    return self.session.hashMovedMasters(stream);
  uint64_t hash = 0;
  for (const TensorView &view : self.rows)
    hash = transfer::getChecksum(
        {static_cast<const std::byte *>(view.data), size_t(view.getByteSize())},
        hash);
  return hash;
}

DiecastError *diecastSessionCheckMasters(DiecastSession *session,
                                         bool *haveChanged) {
  return diecastSessionCheckMastersOnStream(session, nullptr, haveChanged);
}

DiecastError *diecastSessionCheckMastersOnStream(DiecastSession *session,
                                                 void *stream,
                                                 bool *haveChanged) {
  return withSession(session, [&](DiecastSession &self) {
    checkGiven(haveChanged, "a place for the answer");
    uint64_t hash = hashMasters(self, stream);
    *haveChanged = std::exchange(self.mastersHash, hash) != hash;
    if (*haveChanged)
      self.session.markMastersChanged();
  });
}

DiecastError *diecastSessionGatherMaster(DiecastSession *session, int64_t index,
                                         void *destination) {
  return withSession(session, [&](DiecastSession &self) {
    const MasterShard &shard = getShard(self, index);
    DiecastTensor whole = self.masters[index].rows;
    whole.shape = shard.wholeShape.data();
    whole.data = destination;
    unwrap(whole);
    self.session.gatherMaster(index, destination);
  });
}

DiecastError *diecastSessionGatherScales(DiecastSession *session,
                                         const char *name, const char *layout,
                                         bool backward, DiecastTensor *scales) {
  return withSession(session, [&](DiecastSession &self) {
    checkGiven(name, "a parameter's name");
    checkGiven(layout, "a layout's name");
    checkGiven(scales, "a place for the scales");
    self.scales = self.session.gatherScales(name, layout, backward);
    *scales = {.name = "scales",
               .dtype = DiecastU8,
               .numAxes = int32_t(self.scales.shape.size()),
               .shape = self.scales.shape.data(),
               .data = self.scales.bytes.data()};
  });
}

DiecastError *diecastSessionGetStats(DiecastSession *session,
                                     const char **json) {
  return withSession(session, [&](DiecastSession &self) {
    Json stats = parseJson(
        printStats(self.artifact.schedule, self.session.getFigures()));
    stats["rank"] = self.rank;
    stats["warnings"] = self.warnings;
    self.stats = printJson(stats);
    require(json, "a place for the stats") = self.stats.c_str();
  });
}
