// Any text is refused with a place, or is a policy that decides a small model.

#include "Fuzzer.h"
#include "Parse.h"
#include "diecast/Policy/Resolve.h"

using namespace diecast;
using namespace diecast::policy;

/// No file lies under it, so `extends` finds only presets.
constexpr const char *file = "/dev/null/policy.yaml";

/// A tied embedding and head, a buffer, a counter, and a block with attention.
static Model makeModel() {
  Model model;
  auto add = [&](const std::string &module, const char *leaf, const char *type,
                 Kind kind, DType dtype = DType::F32) {
    Model::Site site{module, {"forward"}};
    model.classes[module] = {type};
    model.sites.push_back(site);
    model.uses.push_back(
        {.tensor = model.tensors.size(), .kind = kind, .site = site});
    model.tensors.push_back({.names = {module + "." + leaf},
                             .type = dtype,
                             .isBuffer = kind == Kind::Buffer});
    return model.uses.size() - 1;
  };
  add("embed", "weight", "Embedding", Kind::Embedding);
  model.tensors[0].names.emplace_back("lm_head.weight");
  model.uses.push_back(
      {.tensor = 0, .kind = Kind::Weight, .site = {.scope = "lm_head"}});
  add("rope", "inv_freq", "Rotary", Kind::Buffer);
  add("rope", "steps", "Rotary", Kind::Buffer, DType::I64);
  add("layers.0.norm", "weight", "RMSNorm", Kind::Other);
  size_t query = add("layers.0.attn.q", "weight", "Linear", Kind::Weight);
  size_t out = add("layers.0.attn.o", "weight", "Linear", Kind::Weight);
  size_t bias = add("layers.0.attn.o", "bias", "Linear", Kind::Bias);
  model.uses[bias].weight = out;
  model.attentions.push_back({{.scope = "layers.0.attn"}, {query, out}});
  model.classes.insert({{".", {"Decoder"}},
                        {"lm_head", {"Linear"}},
                        {"layers.0", {"Block"}},
                        {"layers.0.attn", {"LlamaAttention"}}});
  return model;
}

static void checkFaults(llvm::Error faults) {
  llvm::handleAllErrors(std::move(faults), [](const PolicyError &fault) {
    require(!fault.place.file.empty() && !fault.text.empty(),
            "a fault has a place and a message");
  });
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::StringRef text(data, size);
  Faults faults;
  // An absolute path would have the fuzzer read this machine's files.
  for (const PolicyFile::Base &base : parseFile(text, file, faults).bases)
    if (base.name.starts_with('/'))
      return 0;

  llvm::Expected<Policy> policy = parsePolicy(text, file);
  if (!policy) {
    checkFaults(policy.takeError());
    return 0;
  }
  static const Model model = makeModel();
  llvm::Expected<Decisions> decisions = resolve(*policy, model);
  if (!decisions) {
    checkFaults(decisions.takeError());
    return 0;
  }
  require(decisions->tensors.size() == model.tensors.size() &&
              decisions->uses.size() == model.uses.size(),
          "every tensor and use is decided");
  for (const Decisions::Use &use : decisions->uses)
    require(isPlainFloat(use.compute) && isPlainFloat(use.output),
            "no storage format reaches a computation");
  return 0;
}
