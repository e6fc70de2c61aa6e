// Tests what each selector reaches, and the faults of one that reaches nothing.

#include "PolicyFixture.h"

namespace diecast::policy {
namespace {

using Selector = PolicyFixture;

TEST_F(Selector, GlobsDoNotOverreach) {
  for (const char *name : {"m.mlp.gate.weight", "m.mlp.gate_proj.weight",
                           "m.layers.1.w", "m.layers.10.w"})
    addTensor(name, Kind::Weight);
  EXPECT_THAT(select("name: '*.mlp.gate.*'"), ElementsAre("m.mlp.gate.weight"));
  EXPECT_THAT(select("name: '*.layers.1.*'"), ElementsAre("m.layers.1.w"));
  EXPECT_THAT(select("module: m.layers.1"), ElementsAre("m.layers.1.w"));
  EXPECT_THAT(select("name: 'm.layers.[0-9]?.{w,v}'"),
              ElementsAre("m.layers.10.w"));
  EXPECT_THAT(select("name: 'm*w'"),
              ElementsAre("m.layers.1.w", "m.layers.10.w"));
}

TEST_F(Selector, RegularExpressionsAreUnanchored) {
  addDecoder(11);
  EXPECT_THAT(
      select(R"(module: 're:s\.\d\d\..*norm')"),
      ElementsAre("layers.10.attn.q_norm.weight", "layers.10.norm.weight"));
  EXPECT_THAT(select("module: 're:^embed$'"), ElementsAre("embed.weight"));
}

TEST_F(Selector, AllSelectorsMustHoldAndAnyOfAList) {
  addDecoder(2);
  EXPECT_THAT(
      select("module: layers.1, class: MLP, kind: weight"),
      ElementsAre("layers.1.mlp.gate.weight", "layers.1.mlp.up.weight"));
  EXPECT_THAT(select("name: ['*.up.*', 'embed*'], kind: [bias, embedding]"),
              ElementsAre("embed.weight", "layers.0.mlp.up.bias",
                          "layers.1.mlp.up.bias"));
}

TEST_F(Selector, ModuleAndClassReachWhatTheyOwnButNeverRun) {
  addMultiheadAttention("attn");
  for (const char *selector : {"module: attn.out_proj", "class: Linear"})
    EXPECT_THAT(select(selector),
                ElementsAre("attn.out_proj.weight", "attn.out_proj.bias"));
  EXPECT_EQ(use("attn.out_proj.weight").module, "attn");
}

TEST_F(Selector, ModuleReachesWhatRunsInIt) {
  addTensor("table.weight", Kind::Weight, "reader.inner");
  addTensor("other.weight", Kind::Weight);
  EXPECT_THAT(select("module: reader"), ElementsAre("table.weight"));
  EXPECT_THAT(select("module: table"), ElementsAre("table.weight"));
  EXPECT_EQ(use("other.weight").module, "other");
}

TEST_F(Selector, TheRootSelectsEverything) {
  addTensor("const0", Kind::Weight);
  addTensor("a.b.weight", Kind::Weight);
  for (const char *selector : {"module: '.'", "module: '*'"})
    EXPECT_THAT(select(selector), ElementsAre("const0", "a.b.weight"));
  EXPECT_EQ(use("const0").module, ".");
}

TEST_F(Selector, FunctionReachesUses) {
  addLinear("a");
  model.uses[0].site.functions = {"forward", "project"};
  EXPECT_THAT(select("function: 'proj*'"), ElementsAre("a.weight"));
}

TEST_F(Selector, BuffersTakeNameOrKind) {
  addDecoder();
  EXPECT_THAT(select("module: '*'"),
              testing::Not(testing::Contains("rope.inv_freq")));
  for (const char *selector :
       {"name: '*freq'", "kind: buffer", "class: Rotary, kind: buffer"})
    EXPECT_THAT(select(selector), ElementsAre("rope.inv_freq"));
  EXPECT_THAT(getFaults({"module: rope, storage: bf16"}),
              ElementsAre(HasSubstr("it selects only buffers")));
}

TEST_F(Selector, MathSelectsOps) {
  addDecoder(2);
  model.sites = {{"layers.0.attn", {"forward", "apply_rotary_pos_emb"}},
                 {"layers.1.attn", {"forward", "apply_rotary_pos_emb"}},
                 {"layers.1.attn.q_norm", {"forward"}},
                 {"rope", {"forward"}},
                 {"", {}}};
  auto sites = [&](const std::string &selectors) {
    apply({selectors + ", math: fp32"});
    std::string marks;
    for (bool isWide : decisions.fp32Math)
      marks += isWide ? 'x' : '-';
    return marks;
  };
  EXPECT_EQ(sites("function: 'apply_rotary*'"), "xx---");
  EXPECT_EQ(sites("function: 'apply_rotary*', module: layers.1"), "-x---");
  EXPECT_EQ(sites("class: '*Attention'"), "xxx--");
  EXPECT_EQ(sites("module: rope"), "---x-");
  EXPECT_EQ(sites("module: '*'"), "xxxxx");
  EXPECT_THAT(getFaults({"module: head, math: fp32"}),
              ElementsAre(HasSubstr("no op meets all of its selectors")));
}

TEST_F(Selector, AMissIsAnErrorWithTheNearestName) {
  for (const char *path : {"x_embedder.proj", "t_embedder.mlp.0", "blocks.0.fc",
                           "final_layer.linear"})
    addLinear(path);
  EXPECT_THAT(getFaults({"module: 'time_embed*', skip: true"}),
              ElementsAre("p.yaml:3:12: the pattern 'time_embed*' matches no "
                          "module; the nearest is 't_embedder'; correct it, or "
                          "set 'optional: true'"));
}

TEST_F(Selector, AdviceFitsTheMiss) {
  addDecoder();
  for (auto [selector, advice] : {
           std::pair("module: '*.gaet'", "nearest is 'layers.0.mlp.gate'"),
           {"module: 're:q_nrom'", "nearest is 'layers.0.attn.q_norm'"},
           {"name: 'layers.*.mlp.up.wieght'", "'layers.0.mlp.up.weight'"},
           {"class: rmsnorm", "nearest is 'RMSNorm'"},
           {"module: gate", "so write \"*.gate\""},
           {"name: head", "matches the module 'head', so select by 'module'"},
           {"module: '*.weight'", "so select by 'name'"},
           {"function: forward", "the model's IR names no function"},
       })
    EXPECT_THAT(getFaults({std::string(selector) + ", skip: true"}),
                ElementsAre(HasSubstr(advice)));
}

TEST_F(Selector, EachPatternOfAListMustMatchButNoKindNeeds) {
  addLinear("fc");
  EXPECT_THAT(getFaults({"module: [fc, a, b], skip: true",
                         "kind: [weight, embedding], skip: true",
                         "class: Conv, skip: true"}),
              ElementsAre(StartsWith("p.yaml:3:17:"),
                          StartsWith("p.yaml:3:20:"),
                          StartsWith("p.yaml:5:11:")));
}

TEST_F(Selector, ARuleMustApplyToSomething) {
  addDecoder();
  for (const char *rule :
       {"class: RMSNorm, kind: weight, storage: bf16",
        "class: RMSNorm, output: fp32", "module: head, class: MLP, unit: true"})
    EXPECT_THAT(getFaults({rule}),
                ElementsAre(StartsWith("p.yaml:3:3: the rule applies to no")));
}

TEST_F(Selector, OptionalRulesMayMiss) {
  addLinear("fc");
  EXPECT_THAT(select("module: absent, optional: true"), IsEmpty());
  EXPECT_THAT(select("kind: embedding, optional: true"), IsEmpty());
  EXPECT_THAT(select("name: [absent, fc.bias], optional: true"),
              ElementsAre("fc.bias"));
}

TEST_F(Selector, ManyLayersKeepTheirOwnRules) {
  constexpr int numLayers = 800;
  addDecoder(numLayers);
  Strings rules = {"kind: weight, storage: fp8_e4m3, compute: bf16"};
  for (int i = 0; i < numLayers; i += 2) {
    rules.push_back("module: '*." + std::to_string(i) + ".attn.q', skip: true");
    rules.push_back("name: 'layers." + std::to_string(i) + ".*', wire: fp16");
  }
  apply(rules);
  for (int i = 0; i < numLayers; ++i) {
    std::string name = "layers." + std::to_string(i) + ".attn.o.weight";
    EXPECT_EQ(storage(name), i % 2 ? "fp8_e4m3" : "fp32");
    EXPECT_EQ(tensor(name).wire.getName(), i % 2 ? "bf16" : "fp16");
  }
}

} // namespace
} // namespace diecast::policy
