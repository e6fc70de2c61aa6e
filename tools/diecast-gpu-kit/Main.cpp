// The command line of `diecast-gpu-kit`, which the kit's runner runs.

#include "Commands.h"
#include "diecast/Distributed/GatherMode.h"
#include "diecast/Support/Text.h"

#include <benchmark/benchmark.h>

#include <charconv>
#include <iostream>

using namespace diecast;

static constexpr const char *usage = R"(expected one of
  diecast-gpu-kit device
  diecast-gpu-kit gemms ARTIFACT LAYERS
  diecast-gpu-kit record ARTIFACT LOGITS
  diecast-gpu-kit model ARTIFACT EXACT_LOGITS CPU_LOGITS
  diecast-gpu-kit time ARTIFACT [BASELINE_LIBRARY] [--benchmark_...]
with any of --simulate, --ranks=N and --gather=direct|staged|collective)";

static void readOption(const std::string &word, SessionOptions &options) {
  for (size_t mode = 0; mode < gatherModeNames.size(); ++mode)
    if (word == concat("--gather=", gatherModeNames[mode])) {
      options.gather = GatherMode(mode);
      return;
    }
  constexpr std::string_view ranks = "--ranks=";
  const char *end = word.data() + word.size();
  if (word == "--simulate")
    options.simulate = true;
  else if (!word.starts_with(ranks) ||
           std::from_chars(word.data() + ranks.size(), end, options.ranks)
                   .ptr != end)
    throw Error(concat("found '", word, "', and ", usage));
}

static void runCommand(std::span<char *> arguments) {
  SessionOptions options;
  std::vector<std::string> words;
  for (std::string word : arguments)
    if (word.starts_with("--"))
      readOption(word, options);
    else
      words.push_back(std::move(word));

  auto is = [&](std::string_view command, size_t operands) {
    return words.size() == operands + 1 && words[0] == command;
  };
  if (is("device", 0))
    kit::describeDevice();
  else if (is("gemms", 2))
    kit::checkGemms(readArtifact(words[1]), options, words[2]);
  else if (is("record", 2))
    kit::recordModel(readArtifact(words[1]), words[2]);
  else if (is("model", 3))
    kit::checkModel(readArtifact(words[1]), options, words[2], words[3]);
  else if (is("time", 1) || is("time", 2))
    kit::runBenchmark(readArtifact(words[1]), options,
                      words.size() > 2 ? words[2] : "");
  else
    throw Error(usage);
}

int main(int argc, char **argv) {
  benchmark::Initialize(&argc, argv);
  try {
    runCommand({argv + 1, argv + argc});
    return 0;
  } catch (const PeerError &) {
    return 1;
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
