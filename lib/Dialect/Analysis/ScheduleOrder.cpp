// Which of the passes that make a schedule needs which.

#include "diecast/Dialect/Analysis/ScheduleOrder.h"

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;
using namespace diecast;

namespace {

struct Row {
  StringRef pass;
  /// The stage that a required pass leaves. An optional pass has none, and can
  /// run anywhere between the required passes above and below it.
  StringRef stage = {};
};

} // namespace

constexpr StringRef firstStages[] = {"diecast-shard", "diecast-fuse"};

constexpr Row order[] = {
    {"diecast-insert-guards", "diecast-insert-guards"},
    {"diecast-unroll-loops"},
    {"diecast-round-inputs"},
    {"diecast-hoist-roundings"},
    {"diecast-form-attention"},
    {"diecast-form-updates"},
    {"diecast-form-matmuls"},
    {"diecast-convert-to-generics", "diecast-convert-to-generics"},
    {"diecast-widen-long-sums", "diecast-widen-long-sums"},
    {"diecast-pin-roundings", "diecast-pin-roundings"},
    {"diecast-simplify", "diecast-simplify"},
    {"diecast-fuse-elementwise"},
    {"diecast-remove-copies"},
    {"diecast-simplify-masks"},
    {"diecast-outline", "diecast-schedule"},
    {"diecast-merge-gemms"},
    {"diecast-merge-dispatches"},
};

FailureOr<SmallVector<func::FuncOp>>
diecast::enterSchedulePass(ModuleOp module, StringRef pass) {
  ArrayRef<StringRef> after = firstStages;
  const Row *row =
      llvm::find_if(order, [&](const Row &each) { return each.pass == pass; });
  if (row == std::end(order))
    llvm::reportFatalInternalError(pass + " has no row in ScheduleOrder.cpp");
  for (const Row &earlier : ArrayRef(std::begin(order), row))
    if (!earlier.stage.empty())
      after = earlier.stage;
  auto entries = requireStage(module, pass, after);
  if (succeeded(entries) && !row->stage.empty())
    for (func::FuncOp entry : *entries)
      entry->setAttr(annotation::stage,
                     StringAttr::get(module.getContext(), row->stage));
  return entries;
}

SmallVector<StringRef> diecast::listPassesBetween(StringRef from,
                                                  StringRef to) {
  SmallVector<StringRef> passes;
  bool hasStarted = llvm::is_contained(firstStages, from);
  for (const Row &row : order) {
    if (row.stage.empty())
      continue;
    if (hasStarted)
      passes.push_back(row.pass);
    if (row.stage == to)
      return passes;
    hasStarted |= row.stage == from;
  }
  return {};
}
