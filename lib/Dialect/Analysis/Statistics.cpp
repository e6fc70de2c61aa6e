// Reports what a pass did, in numbers.

#include "diecast/Dialect/Analysis/Statistics.h"

#include "mlir/IR/Remarks.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

static bool areStatisticsWanted() {
  llvm::cl::Option *flag =
      llvm::cl::getRegisteredOptions().lookup("mlir-pass-statistics");
  return flag && flag->getNumOccurrences() > 0;
}

void diecast::reportStatistics(const Pass &pass, Location location,
                               ArrayRef<Count> statistics) {
  auto remark = remark::analysis(
      location,
      remark::RemarkOpts::name("statistics").category(pass.getArgument()));
  std::string text = pass.getArgument().str() + "\n";
  for (auto [name, count, description] : statistics) {
    remark << remark::metric(name, count);
    text += llvm::formatv("  (S) {0} {1} - {2}\n", count, name, description);
  }
  if (areStatisticsWanted())
    llvm::errs() << text;
}
