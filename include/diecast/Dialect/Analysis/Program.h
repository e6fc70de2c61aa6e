// Entry functions and their parameters, as every pass finds them.

#ifndef DIECAST_DIALECT_ANALYSIS_PROGRAM_H
#define DIECAST_DIALECT_ANALYSIS_PROGRAM_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The functions that `diecast-import` chose, in the module's order.
llvm::SmallVector<mlir::func::FuncOp> getEntries(mlir::ModuleOp module);

/// The functions with a body that `list` names, with commas between them, in
/// the module's order. Fails with an error at a name that none has.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
findFunctions(mlir::ModuleOp module, llvm::StringRef list);

/// The last pass that ran on `function`, or nothing if it is no entry.
llvm::StringRef getStage(mlir::func::FuncOp function);

/// For what describes one function, such as an artifact. Fails with an error
/// that names `purpose` unless the module has one entry.
mlir::FailureOr<mlir::func::FuncOp> getOnlyEntry(mlir::ModuleOp module,
                                                 llvm::StringRef purpose);

/// The entries that `pass` works on: those whose stage is one of `after`. Fails
/// with an error if there are none.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
requireStage(mlir::ModuleOp module, llvm::StringRef pass,
             llvm::ArrayRef<llvm::StringRef> after);

/// The same, and makes `pass` their stage.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
enterStage(mlir::ModuleOp module, llvm::StringRef pass,
           llvm::ArrayRef<llvm::StringRef> after);

/// Calls `run` on each of `entries`, up to the first that fails.
mlir::LogicalResult forEachEntry(
    const mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>> &entries,
    llvm::function_ref<mlir::LogicalResult(mlir::func::FuncOp)> run);

/// A parameter or buffer: its argument, and the op that describes it.
struct Parameter {
  mlir::BlockArgument argument;
  ParamOp op;
  bool isBuffer = false;
  /// Its name, then its aliases.
  std::vector<std::string> names;
};

/// The name of the parameter or buffer that an argument is, or null.
mlir::StringAttr getParameterName(mlir::func::FuncOp entry, unsigned argument);

/// That name, and then its aliases. Empty for an input.
std::vector<std::string> getParameterNames(mlir::func::FuncOp entry,
                                           unsigned argument);

/// The name of the parameter whose gradient a result is, or null.
mlir::StringAttr getGradientName(mlir::func::FuncOp entry, unsigned result);

/// Null unless the result is a state.
mlir::StringAttr getStateName(mlir::func::FuncOp entry, unsigned result);

/// In the order of the arguments. Fails with an error if one has no matching
/// `diecast.param`.
mlir::FailureOr<std::vector<Parameter>> getParameters(mlir::func::FuncOp entry);

/// The same for several entries, with each parameter once. Its argument has no
/// use only if none of them reads it.
mlir::FailureOr<std::vector<Parameter>>
getSharedParameters(llvm::ArrayRef<mlir::func::FuncOp> entries);

/// The names that inputs and results have in tensor files.
std::vector<std::string> getInputNames(mlir::func::FuncOp entry);
std::vector<std::string> getOutputNames(mlir::func::FuncOp entry);

/// Makes the function's type agree with its arguments and returned values.
void updateSignature(mlir::func::FuncOp function);

/// Emits a warning, and records it on the module for reports.
void addWarning(mlir::ModuleOp module, llvm::StringRef code,
                llvm::StringRef message);

/// The op of the entry function's block that is, or holds, `op`.
mlir::Operation *getTopLevelOp(mlir::Operation *op);

/// An annotation of `op`, or else of the nearest op that holds it and has one.
mlir::Attribute getInherited(mlir::Operation *op, llvm::StringRef name);

/// The location of `op`, with its scope as a name.
mlir::Location getScopedLocation(mlir::Operation *op);

/// A location as messages print it: `model.mlir:12:3, in layers.0.mlp`.
std::string describePlace(mlir::Location location);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_PROGRAM_H
