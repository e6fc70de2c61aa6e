// A model file, parsed, with its diagnostics going to stderr.

#ifndef DIECAST_TOOLS_DIECAST_SOURCE_H
#define DIECAST_TOOLS_DIECAST_SOURCE_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/SourceMgr.h"

#include <filesystem>

namespace diecast {

/// `model` itself, or the model.mlir in it if it is a folder.
std::filesystem::path findModelFile(const std::filesystem::path &model);

class Source {
public:
  /// `path` is a file, or a folder that holds model.mlir. Throws Error if it
  /// cannot be read.
  explicit Source(const std::string &path);

  /// Null if the file did not parse, which has been reported.
  mlir::ModuleOp getModule() const { return *module; }

  /// The file's bytes, as they were read.
  std::string_view getBytes() const { return bytes->getBuffer(); }

  int64_t getNumWarnings() const { return numWarnings; }

private:
  void print(const mlir::Diagnostic &diagnostic);

  std::unique_ptr<llvm::MemoryBuffer> bytes;
  mlir::MLIRContext context;
  llvm::SourceMgr files;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  int64_t numWarnings = 0;
};

} // namespace diecast

#endif // DIECAST_TOOLS_DIECAST_SOURCE_H
