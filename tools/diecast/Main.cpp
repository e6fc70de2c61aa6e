// The command line of `diecast`.

#include "Commands.h"
#include "diecast/Artifact/GpuTarget.h"
#include "diecast/Distributed/GatherMode.h"
#include "diecast/Runtime/Session.h"
#include "diecast/Support/Arithmetic.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"

#include <csignal>

using namespace diecast;
namespace cl = llvm::cl;

namespace {

/// More ranks or threads than any job has; it keeps a typo from exhausting
/// memory.
constexpr int64_t largestCount = 1 << 16;

struct Command {
  const char *name;
  mlir::LogicalResult (*function)(const Arguments &);
  /// What its --help opens with.
  const char *overview;
};

constexpr const char *overview = R"(a precision compiler

  diecast explain model.mlir --policy fp8.yaml
  diecast compile model.mlir --policy fp8.yaml -o compiled
  diecast run compiled --weights w --inputs in.safetensors --outputs out.safetensors
  diecast convert model.mlir --policy fp8.yaml --weights w -o w-fp8
  diecast manifest model.mlir --policy fp8.yaml -o manifest.json
)";

constexpr Command commands[] = {
    {"explain", explainCommand, R"(shows each tensor's formats, and why

  diecast explain model.mlir --policy fp8.yaml
  diecast explain model.mlir --policy fp8.yaml --weights w --format html -o report.html
)"},
    {"compile", compileCommand,
     R"(writes kernels and a schedule, which `diecast run` takes

  diecast compile model.mlir --policy fp8.yaml -o compiled
  diecast compile model.mlir --policy fp8.yaml --target sm_90a --ranks 8 -o compiled
)"},
    {"run", runCommand,
     R"(reads weights and inputs, and writes the model's results

  diecast run compiled --weights w --inputs in.safetensors --outputs out.safetensors
  diecast run model.mlir --policy fp8.yaml --target sm_80 --simulate \
      --weights w --inputs in.safetensors --outputs out.safetensors
)"},
    {"convert", convertCommand,
     R"(writes sharded safetensors, an index and a quantization_config

  diecast convert model.mlir --policy fp8.yaml --weights llama -o llama-fp8
  diecast convert model.mlir --policy rl.yaml --weights step-100 --role wire -o rollout
)"},
    {"manifest", manifestCommand,
     R"(gives senders and receivers each tensor's format and offset

  diecast manifest model.mlir --policy rl.yaml -o manifest.json
)"}};

struct Flags {
  cl::OptionCategory category{"Options"};
  cl::SubCommand explain{"explain", "Show what a policy does to a model"};
  cl::SubCommand compile{"compile", "Compile a model to an artifact"};
  cl::SubCommand run{"run", "Run a model or an artifact on tensors in files"};
  cl::SubCommand convert{"convert", "Write a checkpoint in a policy's formats"};
  cl::SubCommand manifest{"manifest",
                          "List the formats in which weights are sent"};
  cl::SubCommandGroup all{&explain, &compile, &run, &convert, &manifest};
  cl::SubCommandGroup targeting{&explain, &compile, &run};
  cl::SubCommandGroup building{&compile, &run};
  cl::SubCommandGroup writing{&explain, &compile, &convert, &manifest};
  cl::SubCommandGroup saving{&convert, &manifest};
  cl::SubCommandGroup working{&run, &convert};

  template <typename T> struct Flag : cl::opt<T> {
    template <typename Commands, typename... More>
    Flag(Flags *flags, Commands &commands, const char *name, const char *value,
         const char *help, const More &...more)
        : cl::opt<T>(llvm::StringRef(name), cl::sub(commands),
                     cl::cat(flags->category), cl::value_desc(value),
                     cl::desc(help), more...) {}
  };

  cl::opt<std::string> model{cl::Positional, cl::sub(all), cl::cat(category),
                             cl::desc("<model.mlir or folder>")};
  Flag<std::string> policy{
      this, all, "policy", "file",
      "A file or a preset; without one, dtypes stay as in the graph"};
  Flag<bool> strict{this, all, "strict", "", "Fail if there is a warning"};
  Flag<std::string> entry{this, all, "entry", "name",
                          "The function to compile, if several are public"};
  Flag<std::string> params{
      this, all, "params", "list",
      "Which arguments are parameters, as in 1:fc.weight,2:fc.bias"};
  std::string targetHelp = "cpu, " + gpuabi::listTargets() +
                           "; for explain, also gfx942, gfx950 or gfx1250";
  Flag<std::string> target{this,   targeting,          "target",
                           "name", targetHelp.c_str(), cl::init("cpu")};
  Flag<int64_t> ranks{this,
                      targeting,
                      "ranks",
                      "count",
                      "How many ranks share the parameters",
                      cl::init(1)};
  Flag<std::string> weights{
      this, all, "weights", "path",
      "A safetensors file, an index, a folder or a model's cache"};
  Flag<bool> unfused{this, building, "unfused", "",
                     "Cast each whole weight before its contraction"};
  Flag<std::string> cache{this, building, "cache", "folder",
                          "Keep artifacts there, and take one that matches"};
  Flag<bool> ptxOnly{this, compile, "ptx-only", "",
                     "For a GPU, leave assembling the PTX to the driver"};
  Flag<std::string> policyFiles{
      this, compile, "policy-files", "file",
      "List the policy's files there, each with a null byte after it"};
  Flag<std::string> functionRules{
      this, explain, "function-rules", "file",
      "List there the rules that select by function, a line for each"};
  Flag<std::string> output{
      this, writing, "o", "path",
      "The file to write; for compile and convert, the folder"};
  Flag<std::string> role{this, saving, "role", "name",
                         "storage (convert's default) or wire (manifest's)"};
  Flag<std::string> shardSize{
      this, convert, "shard-size", "bytes",
      "The most that a file holds, such as 500MB or 4GiB"};
  Flag<std::string> format{
      this, explain, "format", "name", "text, json or html", cl::init("text")};
  Flag<std::string> inputs{
      this, run, "inputs", "file",
      "A safetensors file; {rank} gives each rank its own"};
  Flag<std::string> outputs{this, run, "outputs", "file",
                            "The safetensors file to write; {rank} likewise"};
  Flag<std::string> gather{this,
                           run,
                           "gather",
                           "mode",
                           "auto, direct, collective or, on GPUs, staged",
                           cl::init("auto")};
  Flag<bool> simulate{
      this, run, "simulate", "",
      "Run GPU code on the simulator, with a device for each rank"};
  Flag<int64_t> threads{this,
                        working,
                        "threads",
                        "count",
                        "Threads in each process; all its cores by default",
                        cl::init(1)};
  Flag<int64_t> repeat{
      this, run, "repeat", "count", "How many times to run", cl::init(1)};
  Flag<std::string> stats{this, run, "stats", "file",
                          "Where to write times and counts as JSON"};
};

} // namespace

/// The flag's value, or 0 if it is not given.
static int64_t getCount(const cl::opt<int64_t> &flag, int64_t largest) {
  if (flag < 1 || flag > largest)
    throw Error("expected --" + flag.ArgStr.str() + " from 1 to " +
                std::to_string(largest) + ", found " + std::to_string(flag));
  return flag.getNumOccurrences() ? flag.getValue() : 0;
}

/// The position of the flag's value among `choices`.
static size_t choose(const cl::opt<std::string> &flag,
                     const std::vector<std::string> &choices) {
  auto found = llvm::find(choices, flag.getValue());
  if (found == choices.end())
    throw Error("expected one of " + llvm::join(choices, ", ") + " for --" +
                flag.ArgStr.str() + ", found '" + flag + "'");
  return found - choices.begin();
}

/// The flag's value, or 0 if it is not given.
static int64_t getBytes(const cl::opt<std::string> &flag) {
  if (!flag.getNumOccurrences())
    return 0;
  constexpr std::pair<const char *, double> units[] = {
      {"", 1},     {"b", 1},         {"kb", 1e3},      {"mb", 1e6},
      {"gb", 1e9}, {"kib", 1 << 10}, {"mib", 1 << 20}, {"gib", 1 << 30}};
  llvm::StringRef text = flag;
  llvm::StringRef number = text.take_until(llvm::isAlpha);
  double count = 0;
  for (auto [unit, bytes] : units)
    if (text.substr(number.size()).equals_insensitive(unit) &&
        llvm::to_float(number.trim(), count) && count * bytes >= 1)
      return int64_t(std::min(count * bytes, double(maxElements)));
  throw Error("expected a size such as 500MB or 4GiB for --" +
              flag.ArgStr.str() + ", found '" + flag + "'");
}

static Manifest::Role getRole(const Flags &flags) {
  bool isWire = flags.role.getNumOccurrences()
                    ? choose(flags.role, {"storage", "wire"}) == 1
                    : bool(flags.manifest);
  return isWire ? Manifest::Role::Wire : Manifest::Role::Storage;
}

static Arguments readArguments(const Flags &flags) {
  if (flags.model.empty())
    throw Error("expected a model: an MLIR file, or a folder; see --help");
  if (flags.policy.getNumOccurrences() && flags.policy.empty())
    throw Error("expected a file for --policy, found an empty name");
  if (flags.compile && flags.output.empty())
    throw Error("expected a folder for the artifact; add -o FOLDER");
  if (flags.convert && flags.output.empty())
    throw Error("expected a folder for the checkpoint; add -o FOLDER");
  if (flags.run && flags.outputs.empty())
    throw Error("expected a file for the results; add --outputs FILE");
  if (std::string problem = checkTarget(flags.target);
      !problem.empty() && !(flags.explain && isReportOnly(flags.target)))
    throw Error(problem);
  return {
      .model = flags.model,
      .pipeline = {.policy = flags.policy,
                   .entry = flags.entry,
                   .target = flags.target.getNumOccurrences()
                                 ? flags.target.getValue()
                                 : "",
                   .ranks = flags.ranks,
                   .fuse = !flags.unfused,
                   .weights = flags.weights,
                   .assemble = flags.compile && !flags.ptxOnly,
                   .cache = flags.cache,
                   .needsBuffers = !flags.convert && !flags.manifest,
                   .params = flags.params},
      .job = {.weights = flags.weights,
              .inputs = flags.inputs,
              .outputs = flags.outputs,
              .stats = flags.stats,
              .ranks = getCount(flags.ranks, largestCount),
              .gather =
                  GatherMode(choose(flags.gather, {gatherModeNames.begin(),
                                                   gatherModeNames.end()})),
              .threads = getCount(flags.threads, largestCount),
              .repeat = std::max<int64_t>(getCount(flags.repeat, INT32_MAX), 1),
              .simulate = flags.simulate,
              .strict = flags.strict},
      .output = flags.output,
      .policyFiles = flags.policyFiles,
      .functionRules = flags.functionRules,
      .format = static_cast<ReportFormat>(
          choose(flags.format, {"text", "json", "html"})),
      .role = getRole(flags),
      .shardBytes = getBytes(flags.shardSize)};
}

static mlir::LogicalResult execute(int argc, char **argv) {
  std::string name = argc > 1 ? argv[1] : "";
  const Command *command = llvm::find_if(
      commands, [&](const Command &each) { return name == each.name; });
  bool isKnown = command != std::end(commands);
  if (!isKnown && !name.starts_with('-'))
    throw Error(
        "expected a command (explain, compile, run, convert or manifest)" +
        (name.empty() ? "" : ", found '" + name + "'") +
        "; see diecast --help");

  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::SetVersionPrinter(
      [](llvm::raw_ostream &out) { out << "diecast " DIECAST_VERSION "\n"; });
  if (!cl::ParseCommandLineOptions(
          argc, argv, isKnown ? command->overview : overview, &llvm::errs()))
    return mlir::failure();
  if (!isKnown)
    throw Error("expected a command before the options; see diecast --help");
  return command->function(readArguments(flags));
}

int main(int argc, char **argv) {
  // A write that fails must give a message, and not a signal.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    bool succeeded = mlir::succeeded(execute(argc, argv));
    llvm::outs().flush();
    if (std::error_code error = llvm::outs().error()) {
      llvm::outs().clear_error();
      throw Error("cannot write to standard output: " + error.message());
    }
    return succeeded ? 0 : 1;
  } catch (const PeerError &) {
    return 1;
  } catch (const std::bad_alloc &) {
    llvm::errs() << "diecast: error: out of memory\n";
  } catch (const std::exception &error) {
    llvm::errs() << "diecast: error: " << error.what() << '\n';
  }
  return 1;
}
