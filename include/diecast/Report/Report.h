// What a policy does to a model, as `diecast explain` prints it.

#ifndef DIECAST_REPORT_REPORT_H
#define DIECAST_REPORT_REPORT_H

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

struct Report {
  struct Use {
    std::string module;
    std::string unit;
    std::string kind;
    std::string compute;
    std::string output;
    bool fused = false;
    /// Why a weight or embedding is not fused.
    std::string obstacle;
    /// The id of its `diecast.use`.
    int64_t id = 0;
  };

  struct Parameter {
    std::string name;
    std::vector<std::string> aliases;
    std::string kind;
    std::vector<int64_t> shape;
    std::string graphDType;
    std::string storage;
    std::string gather;
    std::string reduce;
    std::string wire;
    bool frozen = false;
    int64_t graphBytes = 0;
    /// In the storage format, with scales.
    int64_t bytes = 0;
    std::vector<Use> uses;
  };

  struct Unit {
    std::string path;
    bool attention = false;
    std::string compute;
    std::vector<std::string> parameters;
    std::vector<std::string> notes;
  };

  struct Group {
    std::string name;
    std::vector<std::string> parameters;
    /// What each rank holds and sends, padding included.
    int64_t bytesPerRank = 0;
  };

  struct Warning {
    std::string code;
    std::string message;
  };

  int64_t ranks = 1;
  int64_t graphBytes = 0;
  int64_t bytes = 0;
  std::vector<Parameter> parameters;
  std::vector<Unit> units;
  std::vector<Group> groups;
  std::vector<Warning> warnings;
};

/// Starts a report from the IR of `diecast-apply-policy`.
mlir::FailureOr<Report> readDecisions(mlir::ModuleOp module);

/// Completes it from the IR that `diecast-fuse` then makes of that.
void readFusion(mlir::ModuleOp module, Report &report);

void printText(const Report &report, llvm::raw_ostream &out);
void printJSON(const Report &report, llvm::raw_ostream &out);

} // namespace diecast

#endif // DIECAST_REPORT_REPORT_H
