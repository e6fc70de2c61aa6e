// The passes, as another compiler uses them: on its threads, with policies from
// memory.

#include "diecast/Pipelines/Compile.h"
#include "diecast/Support/Files.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ThreadPool.h"

#include <gmock/gmock.h>

#include <thread>

using namespace mlir;
using namespace diecast;
using testing::HasSubstr;

static std::string readModel() { return readFile(DIECAST_MODEL); }

static std::string writePolicy(const std::string &storage) {
  return "{version: 1, rules: [{kind: weight, compute: bf16, storage: '" +
         storage + "'}]}";
}

static std::string print(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, OpPrintingFlags().useLocalScope());
  return text;
}

namespace {

/// It has no threads until it is given a pool.
struct Context : MLIRContext {
  Context() : MLIRContext(Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    appendDialectRegistry(registry);
  }
};

} // namespace

/// Runs a pipeline on `count` modules that lie in one, and prints each.
static std::vector<std::string>
runNested(Context &context, int count, const PipelineOptions &options,
          void (*build)(OpPassManager &, const PipelineOptions &)) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += "module {" + readModel() + "}";
  auto outer = parseSourceString<ModuleOp>("module {" + text + "}", &context);
  PassManager passes(&context);
  build(passes.nest<ModuleOp>(), options);
  if (!outer || failed(passes.run(*outer)))
    return {};
  std::vector<std::string> results;
  for (Operation &inner : outer->getOps())
    results.push_back(print(&inner));
  return results;
}

TEST(Passes, RunOnTheThreadsOfOneContext) {
  constexpr int count = 8;
  for (auto [target, build] : {std::pair{"cpu", &buildUpstreamPipeline},
                               {"cpu", &buildPipeline},
                               {"sm_80", &buildPipeline}}) {
    PipelineOptions options{.target = target,
                            .policyText = writePolicy("fp8_e4m3:channel")};
    llvm::DefaultThreadPool pool(llvm::hardware_concurrency(4));
    Context alone, shared;
    shared.setThreadPool(pool);
    std::vector<std::string> expected = runNested(alone, 1, options, build);
    ASSERT_THAT(expected, testing::ElementsAre(HasSubstr("fp8_e4m3:channel")));
    EXPECT_EQ(runNested(shared, count, options, build),
              std::vector(count, expected[0]));
  }
}

TEST(Passes, CompileUnderSeveralPoliciesAtOnce) {
  auto build = [](const PipelineOptions &options) {
    Context context;
    auto module = parseSourceString<ModuleOp>(readModel(), &context);
    FailureOr<Artifact> artifact = compile(*module, options);
    return failed(artifact)
               ? ""
               : artifact->schedule.parameters[0].storage.format.getName() +
                     " " + artifact->library;
  };
  std::vector<std::string> formats{"bf16", "fp8_e4m3:channel", "fp8_e5m2",
                                   "mxfp8"};
  auto getOptions = [&](size_t i) {
    return PipelineOptions{.target = i % 2 ? "sm_80" : "cpu",
                           .policyText = writePolicy(formats[i])};
  };
  std::vector<std::string> results(formats.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(formats.size());
    for (size_t i = 0; i < formats.size(); ++i)
      threads.emplace_back([&, i] { results[i] = build(getOptions(i)); });
  }
  for (size_t i = 0; i < formats.size(); ++i) {
    EXPECT_TRUE(results[i].starts_with(formats[i] + " ")) << formats[i];
    EXPECT_TRUE(results[i] == build(getOptions(i))) << formats[i];
  }
}
