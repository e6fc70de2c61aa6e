// A model file, parsed, with its diagnostics going to stderr.

#include "Source.h"

#include "diecast/Artifact/Origin.h"
#include "diecast/Pipelines/Pipelines.h"
#include "diecast/Runtime/Job.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace diecast;

/// A longer line, such as a function's signature, would bury the message.
constexpr size_t longestExcerpt = 200;

std::filesystem::path
diecast::findModelFile(const std::filesystem::path &model) {
  std::error_code ignored;
  return is_directory(model, ignored) ? model / modelFileName : model;
}

Source::Source(const std::string &path)
    : context(MLIRContext::Threading::DISABLED) {
  std::error_code ignored;
  std::string file = findModelFile(path);
  if (file != path && !std::filesystem::exists(file, ignored) &&
      exists(std::filesystem::path(path) / scheduleFileName, ignored))
    throw Error(path + " is a compiled artifact, and this command needs the "
                       "model's MLIR; pass the file that it was compiled from");
  auto text = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!text)
    throw Error("cannot read the model " + file + ": " +
                toLower(text.getError().message()));
  bytes = std::move(*text);
  // Editors on Windows begin a file with a byte-order mark.
  StringRef rest = bytes->getBuffer();
  files.AddNewSourceBuffer(
      rest.consume_front("\xEF\xBB\xBF")
          ? llvm::MemoryBuffer::getMemBufferCopy(rest, file)
          : llvm::MemoryBuffer::getMemBuffer(bytes->getMemBufferRef()),
      SMLoc());

  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { print(diagnostic); });
  module = parseSourceFile<ModuleOp>(files, &context);
}

void Source::print(const Diagnostic &diagnostic) {
  // Under mpirun every process compiles. Each must print its errors, since the
  // first to exit ends the others.
  DiagnosticSeverity severity = diagnostic.getSeverity();
  numWarnings += severity == DiagnosticSeverity::Warning;
  if (severity == DiagnosticSeverity::Warning && !isFirstRank())
    return;
  auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (place && place.getLine() > 0)
    llvm::errs() << place.getFilename().getValue() << ':' << place.getLine()
                 << ':' << place.getColumn() << ": ";
  else
    llvm::errs() << (place ? place.getFilename().getValue() : "diecast")
                 << ": ";
  llvm::errs() << (severity == DiagnosticSeverity::Error     ? "error: "
                   : severity == DiagnosticSeverity::Warning ? "warning: "
                                                             : "note: ")
               << diagnostic << '\n';

  const llvm::MemoryBuffer *model =
      files.getMemoryBuffer(files.getMainFileID());
  if (place && place.getLine() > 0 &&
      place.getFilename() == model->getBufferIdentifier()) {
    SMLoc start = files.FindLocForLineAndColumn(files.getMainFileID(),
                                                place.getLine(), 1);
    StringRef line = start.isValid() ? start.getPointer() : "";
    line = line.split('\n').first.trim();
    if (!line.empty() && llvm::all_of(line, llvm::isPrint))
      llvm::errs() << "  " << line.take_front(longestExcerpt)
                   << (line.size() > longestExcerpt ? "...\n" : "\n");
  }
  for (const Diagnostic &note : diagnostic.getNotes())
    print(note);
}
