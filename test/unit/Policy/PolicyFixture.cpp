// Describes small models, applies rules to them and reads the result by name.

#include "PolicyFixture.h"

namespace diecast::policy {

Strings getMessages(llvm::Error error) {
  Strings messages;
  handleAllErrors(std::move(error), [&](const PolicyError &fault) {
    messages.push_back(fault.message());
  });
  return messages;
}

size_t PolicyFixture::addTensor(const std::string &name, Kind kind,
                                const std::string &scope, DType type) {
  model.uses.push_back({.tensor = model.tensors.size(),
                        .kind = kind,
                        .site = {.scope = scope},
                        .compute = type,
                        .output = type});
  model.tensors.push_back(
      {.names = {name}, .type = type, .isBuffer = kind == Kind::Buffer});
  return usesByName[name] = model.uses.size() - 1;
}

size_t PolicyFixture::addTiedUse(const std::string &alias, size_t firstUse,
                                 Kind kind, const std::string &scope) {
  size_t id = model.uses[firstUse].tensor;
  model.tensors[id].names.push_back(alias);
  model.uses.push_back({.tensor = id, .kind = kind, .site = {.scope = scope}});
  return usesByName[alias] = model.uses.size() - 1;
}

size_t PolicyFixture::addProjection(const std::string &prefix,
                                    const std::string &scope) {
  size_t weight = addTensor(prefix + "weight", Kind::Weight, scope);
  size_t bias = addTensor(prefix + "bias", Kind::Bias, scope);
  model.uses[bias].weight = weight;
  return weight;
}

size_t PolicyFixture::addLinear(const std::string &path) {
  model.classes[path] = {"Linear"};
  return addProjection(path + ".", path);
}

void PolicyFixture::addDecoder(int numLayers) {
  model.classes = {{".", {"Decoder"}},
                   {"embed", {"Embedding"}},
                   {"head", {"Linear"}},
                   {"rope", {"Rotary"}}};
  size_t table = addTensor("embed.weight", Kind::Embedding, "embed");
  addTensor("rope.inv_freq", Kind::Buffer, "rope");
  for (int i = 0; i < numLayers; ++i) {
    std::string layer = "layers." + std::to_string(i), attn = layer + ".attn";
    model.classes[layer] = {"Block"};
    model.classes[attn] = {"LlamaAttention"};
    model.classes[layer + ".mlp"] = {"GatedMLP", "MLP"};
    model.attentions.push_back({{.scope = attn},
                                {addLinear(attn + ".q"), addLinear(attn + ".k"),
                                 addLinear(attn + ".o")}});
    for (const std::string &norm : {attn + ".q_norm", layer + ".norm"}) {
      model.classes[norm] = {"RMSNorm"};
      addTensor(norm + ".weight", Kind::Other, norm);
    }
    addLinear(layer + ".mlp.gate");
    addLinear(layer + ".mlp.up");
  }
  addTiedUse("head.weight", table, Kind::Weight, "head");
}

void PolicyFixture::addMultiheadAttention(const std::string &path) {
  std::string prefix = path == "." ? "" : path + ".";
  model.classes[path] = {"MultiheadAttention"};
  model.classes[prefix + "out_proj"] = {"NonDynamicallyQuantizableLinear",
                                        "Linear"};
  model.attentions.push_back({{.scope = path},
                              {addProjection(prefix + "in_proj_", path),
                               addProjection(prefix + "out_proj.", path)}});
}

llvm::Expected<Decisions> PolicyFixture::resolveRules(const Strings &rules) {
  std::string text = "version: 1\nrules:\n";
  for (const std::string &rule : rules)
    text += "- {" + rule + "}\n";
  llvm::Expected<Policy> policy = parsePolicy(text, "p.yaml");
  if (!policy)
    return policy.takeError();
  return resolve(*policy, model);
}

void PolicyFixture::apply(const Strings &rules) {
  decisions = {};
  EXPECT_THAT(getMessages(resolveRules(rules).moveInto(decisions)), IsEmpty());
}

Strings PolicyFixture::getFaults(const Strings &rules) {
  return getMessages(resolveRules(rules).takeError());
}

Strings PolicyFixture::select(const std::string &selectors) {
  apply({selectors + ", reduce: fp16"});
  Strings names;
  for (size_t i = 0; i < decisions.tensors.size(); ++i)
    if (decisions.tensors[i].reduce == DType::F16)
      names.push_back(model.tensors[i].names.front());
  return names;
}

const Decisions::Tensor &PolicyFixture::tensor(const std::string &name) const {
  return decisions.tensors.at(model.uses[usesByName.at(name)].tensor);
}

const Decisions::Use &PolicyFixture::use(const std::string &name) const {
  return decisions.uses.at(usesByName.at(name));
}

const Decisions::Unit &PolicyFixture::unit(const std::string &name) const {
  return decisions.units.at(use(name).unit);
}

std::string PolicyFixture::storage(const std::string &name) const {
  return tensor(name).storage.getName();
}

Strings PolicyFixture::getUnitPaths() const {
  Strings paths;
  for (const Decisions::Unit &unit : decisions.units)
    paths.push_back(unit.path);
  return paths;
}

Strings PolicyFixture::getWarningCodes() const {
  Strings codes;
  for (const Decisions::Warning &warning : decisions.warnings)
    codes.push_back(warning.code);
  return codes;
}

} // namespace diecast::policy
