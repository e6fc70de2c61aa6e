// The compiler's C API.

#include "diecast-c/Compiler.h"

#include "Boundary.h"
#include "diecast/Pipelines/Compile.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace diecast;

/// With its place and its notes, one to a line.
static std::string describe(const Diagnostic &diagnostic) {
  std::string text = diagnostic.str();
  if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
    text = concat(place.getFilename().str(),
                  place.getLine()
                      ? concat(":", place.getLine(), ":", place.getColumn())
                      : "",
                  ": ", text);
  for (const Diagnostic &note : diagnostic.getNotes())
    text += "\n  " + describe(note);
  return text;
}

/// The parser reads up to a null, so `text` is a string.
static Artifact compileText(const std::string &text,
                            const DiecastCompileOptions &options) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string errors;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += (errors.empty() ? "" : "\n") + describe(diagnostic);
    else if (options.warn)
      options.warn(describe(diagnostic).c_str(), options.context);
    else
      llvm::errs() << "diecast: warning: " + describe(diagnostic) + "\n";
  });

  PipelineOptions pipeline{.policy = capi::toString(options.policy),
                           .entry = capi::toString(options.entry),
                           .target = capi::toString(options.target),
                           .weights = capi::toString(options.weights),
                           .assemble = true,
                           .policyText = capi::toString(options.policyText),
                           .params = capi::toString(options.params)};
  if (auto module = parseSourceString<ModuleOp>(text, &context, "model"))
    if (FailureOr<Artifact> artifact = compile(*module, pipeline);
        succeeded(artifact))
      return std::move(*artifact);
  throw Error(errors);
}

DiecastError *diecastCompile(const char *model, int64_t size,
                             const DiecastCompileOptions *options,
                             const char *folder) {
  return capi::guard([&] {
    capi::checkGiven(model, "a model");
    capi::checkGiven(folder, "a folder for the artifact");
    if (size < 0)
      throw Error(concat("expected the model's size in bytes, found ", size));
    writeArtifact(compileText(std::string(model, size),
                              options ? *options : DiecastCompileOptions{}),
                  folder);
  });
}
