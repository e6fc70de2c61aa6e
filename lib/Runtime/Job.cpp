// Runs an artifact from files to files.

#include "diecast/Runtime/Job.h"

#include "Inputs.h"
#include "Weights/Loader.h"
#include "diecast/Runtime/Stats.h"
#include "diecast/Support/Text.h"

#include <chrono>
#include <iostream>
#include <list>

namespace fs = std::filesystem;

namespace diecast {
namespace {

constexpr std::string_view rankField = "{rank}";

std::string expandRank(std::string pattern, int64_t rank) {
  for (size_t at = 0; (at = pattern.find(rankField)) != std::string::npos;)
    pattern.replace(at, rankField.size(), std::to_string(rank));
  return pattern;
}

template <typename Work> double measureMs(const Work &work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(
             std::chrono::steady_clock::now() - start)
      .count();
}

double getMedian(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class JobRunner {
public:
  JobRunner(const Artifact &artifact, const Job &job)
      : schedule(artifact.schedule), job(job),
        session(artifact, {job.ranks, job.gather, job.threads, job.simulate}),
        isFirst(session.getLocalRanks().front() == 0) {}

  void run() {
    // Inputs come before weights, so that a mistake in them is found at once.
    session.together([&] {
      if (job.repeat < 1)
        throw Error(concat("expected 1 or more repeats, found ", job.repeat));
      if (job.outputs.empty())
        throw Error("expected a file to write the outputs to; pass --outputs");
      for (int64_t rank : session.getLocalRanks())
        readInputs(expandRank(job.inputs, rank));
    });
    session.setInputs(inputs);

    LoadReport report;
    loadMs = measureMs([&] { report = session.loadWeights(job.weights); });
    session.together([&] {
      checkDestinations(report.files);
      checkOwnOutputs();
    });
    for (const std::string &warning : report.warnings)
      warn(warning);
    warnOfLostRows();
    session.together([&] { checkStrict(job.strict, numWarnings); });

    for (int64_t i = 0; i < job.repeat; ++i)
      runMs.push_back(
          measureMs([&] { session.run({.repeatsInputs = i > 0}); }));

    // No file takes its name until every rank has written all of its own.
    std::list<OutputFile> files;
    session.together([&] {
      for (int64_t rank : session.getLocalRanks())
        if (writesOutputs(rank))
          writeSafetensors(session.getOutputs(rank),
                           files.emplace_back(expandRank(job.outputs, rank)));
      if (isFirst && !job.stats.empty())
        files.emplace_back(job.stats).append(
            printStats(schedule, session.getFigures(),
                       {{"run_ms", getMedian(runMs)},
                        {"compile_ms", job.compileMs},
                        {"load_ms", loadMs}}));
    });
    session.together(
        [&] { std::ranges::for_each(files, &OutputFile::commit); });
  }

private:
  bool writesOutputs(int64_t rank) const {
    return rank == 0 || job.outputs.find(rankField) != std::string::npos;
  }

  void warn(const std::string &message) {
    ++numWarnings;
    if (isFirst)
      std::cerr << concat("warning: ", message, "\n");
  }

  /// In training the ranks' inputs all go into the gradients, so none is lost.
  void checkOwnOutputs() const {
    if (std::error_code code;
        job.inputs.find(rankField) != std::string::npos && !writesOutputs(1) &&
        session.getFigures().ranks > 1 && schedule.reductions.empty() &&
        !fs::is_character_file(job.outputs, code))
      throw Error(concat(
          "each rank has inputs of its own, but '", job.outputs,
          "' would hold only rank 0's outputs; put {rank} in --outputs too"));
  }

  void warnOfLostRows() {
    int64_t ranks = session.getFigures().ranks;
    if (std::error_code code; schedule.reductions.empty() || ranks == 1 ||
                              writesOutputs(1) ||
                              fs::is_character_file(job.outputs, code))
      return;
    warn(concat("'", job.outputs, "' will hold only rank 0's rows of each ",
                "gradient; put {rank} in --outputs to keep those of all ",
                ranks, " ranks [partial-gradients]"));
  }

  void readInputs(const std::string &path) {
    if (!inputs.empty() && path == job.inputs)
      return inputs.push_back(inputs.front());
    std::vector<TensorView> &views = inputs.emplace_back();
    if (path.empty() && !schedule.inputs.empty())
      throw Error(concat("the model needs inputs, such as '",
                         schedule.inputs.front().name, "'; pass --inputs"));
    if (path.empty())
      return;

    std::vector<std::string> unused;
    for (const FileTensor &tensor : openSafetensors(path)) {
      TensorView &view = views.emplace_back(TensorView{.name = tensor.name});
      if (!std::ranges::count(schedule.inputs, tensor.name,
                              &schedule::Input::name)) {
        unused.push_back(tensor.name);
        continue;
      }
      view.element = tensor.getElementType();
      view.shape = tensor.shape;
      Memory &memory = inputMemory.emplace_back(view.getByteSize(), "an input");
      tensor.read(0, view.getNumElements(), memory.get());
      view.data = memory.get();
    }
    // The session would check these too, but could not name the file.
    try {
      bindInputs(schedule, views);
    } catch (const Error &error) {
      throw Error(concat(path, ": ", error.what()));
    }
    if (!unused.empty() && inputs.size() == 1)
      warn(concat("'", path, "' has tensors that the model does not take: ",
                  printNames(unused), " [unused-input]"));
  }

  void checkDestinations(const std::vector<fs::path> &weightFiles) const {
    std::vector<std::pair<fs::path, const char *>> taken;
    taken.reserve(weightFiles.size());
    for (const fs::path &file : weightFiles)
      taken.emplace_back(file, "weights");
    for (int64_t rank = 0; rank < session.getFigures().ranks; ++rank)
      if (std::string path = expandRank(job.inputs, rank);
          !path.empty() && (rank == 0 || path != job.inputs))
        taken.emplace_back(path, "inputs");

    auto check = [&](const std::string &path, const char *what) {
      // A device such as /dev/null takes any number of writers.
      if (std::error_code code; fs::is_other(path, code))
        return;
      for (const auto &[file, role] : taken)
        if (isSameFile(path, file))
          throw Error(concat("writing the ", what, " to '", path,
                             "' would overwrite the ", role, " in '",
                             file.string(), "'; choose another file"));
    };
    if (!job.stats.empty()) {
      check(job.stats, "stats");
      taken.emplace_back(job.stats, "stats");
    }
    for (int64_t rank : session.getLocalRanks())
      if (writesOutputs(rank))
        check(expandRank(job.outputs, rank), "outputs");
  }

  const schedule::Schedule &schedule;
  const Job &job;
  Session session;
  bool isFirst;
  /// For each local rank.
  std::vector<std::vector<TensorView>> inputs;
  std::vector<Memory> inputMemory;
  int64_t numWarnings = 0;
  double loadMs = 0;
  std::vector<double> runMs;
};

} // namespace

void runJob(const Artifact &artifact, const Job &job) {
  JobRunner(artifact, job).run();
}

void checkStrict(bool strict, int64_t numWarnings) {
  if (strict && numWarnings > 0)
    throw Error(concat("expected no warnings with --strict, found ",
                       numWarnings, "; mend their causes, or drop --strict"));
}

bool isFirstRank() { return !joinsMpiJob() || getLauncherRank() == 0; }

} // namespace diecast
