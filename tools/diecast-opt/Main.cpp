// mlir-opt, with Diecast's dialect, passes and pipelines.

#include "diecast/Pipelines/Pipelines.h"
#include "diecast/Pipelines/Sources.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/MemoryFile.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"

/// The value of each pass option that starts with `key`.
static std::vector<std::string> findOptions(llvm::ArrayRef<char *> arguments,
                                            llvm::StringRef key) {
  std::vector<std::string> values;
  for (llvm::StringRef rest : arguments)
    while (!(rest = rest.split(key).second).empty()) {
      char first = rest.front();
      bool isQuoted = first == '"' || first == '\'' || first == '{';
      values.emplace_back(
          isQuoted ? rest.drop_front().split(first == '{' ? '}' : first).first
                   : rest.substr(0, rest.find_first_of(" }")));
    }
  return values;
}

/// The input, and each file that a pass's `policy=` or `weights=` leads to.
static std::vector<std::filesystem::path>
listSources(const std::string &input, llvm::ArrayRef<char *> arguments) {
  std::vector<std::filesystem::path> sources{input};
  for (const std::string &policy : findOptions(arguments, "policy="))
    llvm::append_range(sources, diecast::listPolicyFiles(policy));
  for (const std::string &weights : findOptions(arguments, "weights="))
    llvm::append_range(sources, diecast::CheckpointFiles(weights).all);
  return sources;
}

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  diecast::registerDialects(registry);
  mlir::registerAllPasses();
  diecast::registerPasses();
  llvm::cl::SetVersionPrinter([](llvm::raw_ostream &out) {
    out << "diecast-opt " DIECAST_VERSION ", on MLIR " LLVM_VERSION_STRING "\n";
  });
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv,
      "Diecast's pass driver\n\n"
      "  diecast-opt model.mlir --diecast-pipeline='policy=fp8.yaml ranks=2'\n"
      "  diecast-opt model.mlir --diecast-upstream-pipeline=policy=fp8.yaml\n"
      "  diecast-opt model.mlir --diecast-import --diecast-apply-policy\n",
      registry);
  if (output == "-")
    return mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, input, output, registry));
  try {
    diecast::checkTextDestination(output,
                                  listSources(input, {argv, argv + argc}));
    // Upstream empties its output first, and removes it if a pass fails.
    diecast::MemoryFile result("the output", "");
    if (mlir::failed(
            mlir::MlirOptMain(argc, argv, input, result.getPath(), registry)))
      return 1;
    diecast::writeFile(output, diecast::readFile(result.getPath()));
    return 0;
  } catch (const diecast::Error &error) {
    llvm::errs() << "diecast-opt: error: " << error.what() << '\n';
    return 1;
  }
}
