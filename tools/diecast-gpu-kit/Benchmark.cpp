// Times a chain of Linears beside cuBLAS, and prints the ratios.

#include "Baseline.h"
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

/// Sets a method up for a number of rows, and gives what runs the chain once.
using Method = std::function<std::function<void()>(int rows)>;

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

  void printRatios(int gemms) const {
    std::printf("\nMicroseconds for one Linear, and the speed-up of diecast\n"
                "%6s %10s %18s %18s\n",
                "rows", "diecast", "resident bf16", "cast, then cuBLAS");
    for (int rows : rowCounts) {
      auto own = times.find(getName("diecast", rows));
      if (own == times.end())
        continue;
      std::printf("%6d %10.1f", rows, own->second / gemms);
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
  auto check = [](const char *problem) {
    if (problem)
      throw Error(concat("cannot run the baseline: ", problem));
  };
  chain.casts = casts;
  return [=](int rows) mutable {
    chain.rows = rows;
    check(prepare(&chain));
    return [=] { check(run()); };
  };
}

void runBenchmark(const Artifact &artifact, const SessionOptions &options,
                  const Path &baseline) {
  BaselineChain chain = readChain(artifact.schedule);
  Session session(artifact, options);
  loadRandomWeights(session, artifact.schedule);
  // A GPU's clock depends on the data, so all methods get the same kind.
  Random random;
  int64_t size = chain.size;
  auto weight = random.drawNoise(size * size, 0, 1 / std::sqrt(float(size)));
  auto input = random.drawNoise(std::ranges::max(rowCounts) * size, 0, 1);
  chain.weight = weight.data();
  chain.input = input.data();

  std::map<std::string, Method> methods;
  methods["diecast"] = [&](int rows) {
    TensorView view{artifact.schedule.inputs[0].name,
                    {DType::BF16},
                    {rows, size},
                    input.data()};
    session.setInputs(std::vector(session.getLocalRanks().size(),
                                  std::vector<TensorView>{view}));
    session.run();
    return [&] { session.run({.repeatsInputs = true}); };
  };
  if (!baseline.empty()) {
    methods["resident"] = makeBaseline(baseline, chain, /*casts=*/false);
    methods["cast"] = makeBaseline(baseline, chain, /*casts=*/true);
  }

  // Side by side, so that the methods meet the card at the same temperature.
  for (int rows : rowCounts)
    for (const auto &[name, method] : methods)
      benchmark::RegisterBenchmark(getName(name.c_str(), rows).c_str(),
                                   [&method, rows](benchmark::State &state) {
                                     std::function<void()> run = method(rows);
                                     run();
                                     while (state.KeepRunning())
                                       run();
                                   })
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
  benchmark::AddCustomContext("device", session.getFigures().device);
  benchmark::AddCustomContext("linears", concat(chain.gemms));
  Recorder recorder;
  benchmark::RunSpecifiedBenchmarks(&recorder);
  recorder.printRatios(chain.gemms);
}

} // namespace diecast::kit
