// Times a chain of Linears beside cuBLAS, checks each result, and prints the
// ratios.

#include "Baseline.h"
#include "Chain.h"
#include "Commands.h"
#include "Library.h"
#include "Weights.h"
#include "diecast/Support/Text.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

namespace diecast::kit {
namespace {

constexpr int rowCounts[] = {1, 4, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096};

/// One way to compute the chain.
struct Method {
  std::function<void(int rows)> prepare;
  /// Returns when the GPU is idle.
  std::function<void()> run;
  /// Gives the latest run's result, as bf16 on the host.
  std::function<const uint16_t *()> read;
};

std::string getName(const char *method, int rows) {
  return concat(method, "/", rows);
}

/// Keeps the best time of each benchmark's repetitions, in microseconds.
class Recorder : public benchmark::ConsoleReporter {
public:
  Recorder() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run> &runs) override {
    ConsoleReporter::ReportRuns(runs);
    for (const Run &run : runs)
      if (run.run_type == Run::RT_Iteration) {
        double &best = times.try_emplace(run.run_name.function_name, INFINITY)
                           .first->second;
        best = std::min(best, run.GetAdjustedRealTime());
      }
  }

  void forget(const std::string &name) { times.erase(name); }

  /// The kit's summary repeats the lines that begin with "> ".
  void printRatios(int gemms) const {
    std::printf("\n> Microseconds for one Linear, and the speed-up of diecast\n"
                "> %6s %10s %18s %18s\n",
                "rows", "diecast", "resident bf16", "cast, then cuBLAS");
    for (int rows : rowCounts) {
      auto own = times.find(getName("diecast", rows));
      if (own == times.end())
        continue;
      std::printf("> %6d %10.1f", rows, own->second / gemms);
      for (const char *method : {"resident", "cast"})
        if (auto other = times.find(getName(method, rows));
            other != times.end())
          std::printf(" %10.1f %6.2fx", other->second / gemms,
                      other->second / own->second);
        else
          std::printf(" %18s", "-");
      std::printf("\n");
    }
  }

private:
  std::map<std::string, double> times;
};

} // namespace

/// All but the rows and the data.
static BaselineChain readChain(const schedule::Schedule &schedule) {
  const std::vector<schedule::Parameter> &parameters = schedule.parameters;
  if (schedule.inputs.size() != 1 || parameters.empty() ||
      parameters[0].storage.getNumRows() !=
          parameters[0].storage.getNumColumns())
    throw Error("expected a chain of square Linears");
  const Encoding &encoding = parameters[0].storage;
  auto gemms = std::ranges::count_if(schedule.steps, [](const auto &step) {
    const auto *launch = std::get_if<schedule::Launch>(&step);
    return launch && !launch->reads.empty();
  });
  return {.size = int(encoding.getNumRows()),
          .weights = int(parameters.size()),
          .gemms = int(gemms),
          .isTransposed = schedule::getScaledAxis(encoding) == 0};
}

static Method makeBaseline(const Path &library, BaselineChain chain,
                           bool casts) {
  auto *prepare = findFunction<decltype(prepareBaseline)>(library.c_str(),
                                                          "prepareBaseline");
  auto *run =
      findFunction<decltype(runBaseline)>(library.c_str(), "runBaseline");
  auto *read =
      findFunction<decltype(readBaseline)>(library.c_str(), "readBaseline");
  auto check = [](const char *problem) {
    if (problem)
      throw Error(concat("cannot run the baseline: ", problem));
  };
  chain.casts = casts;
  return {.prepare =
              [=](int rows) mutable {
                chain.rows = rows;
                check(prepare(&chain));
              },
          .run = [=] { check(run()); },
          .read =
              [=] {
                const uint16_t *result = nullptr;
                check(read(&result));
                return result;
              }};
}

static Method makeOwn(Session &session, const schedule::Schedule &schedule,
                      const BaselineChain &chain) {
  std::vector<TensorView> weights;
  weights.reserve(schedule.parameters.size());
  for (const schedule::Parameter &parameter : schedule.parameters)
    weights.push_back({parameter.names.front(),
                       {DType::BF16},
                       parameter.storage.shape,
                       chain.weight});
  loadWeights(session, weights);
  return {.prepare =
              [&](int rows) {
                TensorView view{schedule.inputs[0].name,
                                {DType::BF16},
                                {rows, chain.size},
                                chain.input};
                session.setInputs(std::vector(session.getLocalRanks().size(),
                                              std::vector<TensorView>{view}));
                session.run();
              },
          .run = [&] { session.run({.repeatsInputs = true}); },
          .read =
              [&] {
                int64_t rank = session.getLocalRanks().front();
                return static_cast<const uint16_t *>(
                    session.getOutputs(rank).at(0).data);
              }};
}

void runBenchmark(const Artifact &artifact, const SessionOptions &options,
                  const Path &baseline) {
  BaselineChain chain = readChain(artifact.schedule);
  // A GPU's clock depends on the data, so all methods get the same.
  ChainData data(chain, std::ranges::max(rowCounts));
  chain.weight = data.weight.data();
  chain.input = data.input.data();

  Session session(artifact, options);
  std::map<std::string, Method> methods;
  methods["diecast"] = makeOwn(session, artifact.schedule, chain);
  if (!baseline.empty()) {
    methods["resident"] = makeBaseline(baseline, chain, /*casts=*/false);
    methods["cast"] = makeBaseline(baseline, chain, /*casts=*/true);
  }

  // By the benchmark's name. A fault costs none of the other times.
  std::map<std::string, std::string> faults;
  auto measure = [&](benchmark::State &state, const std::string &name,
                     const Method &method, int rows) {
    try {
      method.prepare(rows);
      method.run();
      while (state.KeepRunning())
        method.run();
      data.check(method.read(), rows);
    } catch (const Error &error) {
      faults[name] = error.what();
      state.SkipWithError(error.what());
    }
  };
  // Side by side, so that the methods meet the GPU at the same temperature.
  for (int rows : rowCounts)
    for (const auto &[kind, method] : methods) {
      std::string name = getName(kind.c_str(), rows);
      benchmark::RegisterBenchmark(name.c_str(),
                                   [&, name, rows](benchmark::State &state) {
                                     measure(state, name, method, rows);
                                   })
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
  benchmark::AddCustomContext("device", session.getFigures().device);
  benchmark::AddCustomContext("linears", concat(chain.gemms));
  Recorder recorder;
  benchmark::RunSpecifiedBenchmarks(&recorder);
  std::string text;
  for (const auto &[name, fault] : faults) {
    recorder.forget(name);
    text += concat("\n  ", name, ": ", fault);
  }
  recorder.printRatios(chain.gemms);
  if (!faults.empty())
    throw Error("some methods failed, and have no time:" + text);
}

} // namespace diecast::kit
