// Resolves one policy over all the entry functions that wait for one.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Policy/Description.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_APPLYPOLICYPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static void emitPolicyErrors(MLIRContext *context, llvm::Error errors) {
  llvm::handleAllErrors(
      std::move(errors), [&](const policy::PolicyError &error) {
        const policy::Place &place = error.place;
        if (place.line == 0)
          emitError(UnknownLoc::get(context), error.message());
        else
          emitError(FileLineColLoc::get(context, place.file, place.line,
                                        place.column),
                    error.text);
      });
}

namespace {

struct ApplyPolicyPass : diecast::impl::ApplyPolicyPassBase<ApplyPolicyPass> {
  using Base::Base;

  llvm::Expected<policy::Policy> readPolicy() {
    if (auto own =
            getOperation()->getAttrOfType<StringAttr>(annotation::policy))
      return policy::parseEmbeddedPolicy(own, "<diecast.policy>");
    if (!text.empty())
      return policy::parsePolicy(text, policy.empty() ? "<policy>"
                                                      : StringRef(policy));
    return policy.empty() ? policy::Policy() : policy::loadPolicy(policy);
  }

  void runOnOperation() override {
    if (getOperation()->hasAttr(annotation::policy) &&
        !(policy.empty() && text.empty())) {
      emitError(getOperation().getLoc())
          << "expected one policy, found an option and the module's "
             "diecast.policy attribute; drop one of them";
      return signalPassFailure();
    }
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-import"});
    if (failed(entries) || failed(run(*entries)))
      signalPassFailure();
  }

  LogicalResult run(ArrayRef<func::FuncOp> entries) {
    FailureOr<Description> description = describe(getOperation(), entries);
    if (failed(description))
      return failure();
    llvm::Expected<policy::Policy> rules = readPolicy();
    llvm::Expected<policy::Decisions> decisions =
        rules ? resolve(*rules, description->model) : rules.takeError();
    if (!decisions) {
      emitPolicyErrors(&getContext(), decisions.takeError());
      return failure();
    }
    int64_t quantised = llvm::count_if(decisions->tensors, [](auto &tensor) {
      return tensor.storage.isQuantised();
    });
    reportStatistics(
        *this, getOperation().getLoc(),
        {{"quantised", quantised, "Parameters stored in a quantised format"},
         {"units", std::ssize(decisions->units), "Casting units"}});
    return record(getOperation(), *description, *decisions);
  }
};

} // namespace
