// Tests how casting units form, and what spreads over them.

#include "PolicyFixture.h"

namespace diecast::policy {
namespace {

using Unit = PolicyFixture;

const std::string narrow = "module: '*', storage: fp8_e4m3, compute: bf16";

TEST_F(Unit, AttentionIsOneAndOtherHoldersAreTheirOwn) {
  addDecoder();
  apply({});
  EXPECT_THAT(getUnitPaths(),
              ElementsAre("embed", "rope", "layers.0.attn", "layers.0.norm",
                          "layers.0.mlp.gate", "layers.0.mlp.up", "head"));
  EXPECT_TRUE(unit("layers.0.attn.q_norm.weight").attention);
  EXPECT_FALSE(unit("layers.0.mlp.up.bias").attention);
  EXPECT_EQ(decisions.attentions[0].unit, use("layers.0.attn.k.bias").unit);
  EXPECT_EQ(decisions.attentions[0].compute, std::nullopt);
}

TEST_F(Unit, AttentionIsKnownByTheEndOfAnyClassName) {
  addLinear("a.q");
  for (auto [name, path] : {std::pair("GPT2Attention", "a"),
                            {"LlamaFlashAttention2", "a"},
                            {"SelfAttn", "a"},
                            {"MHA", "a"},
                            {"AttentionPool", "a.q"},
                            {"Sandattention", "a.q"}}) {
    model.classes["a"] = {"Derived", name};
    apply({});
    EXPECT_THAT(getUnitPaths(), ElementsAre(path)) << name;
  }
}

TEST_F(Unit, TheOutermostAttentionWinsUnlessItIsNoUnit) {
  addLinear("a.self.q");
  addLinear("a.out");
  model.classes["a"] = {"BertAttention"};
  model.classes["a.self"] = {"BertSelfAttention"};
  apply({});
  EXPECT_THAT(getUnitPaths(), ElementsAre("a"));
  apply({"module: a, unit: false"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("a.self", "a.out"));
}

TEST_F(Unit, TheRootCanBeAttention) {
  addMultiheadAttention(".");
  apply({"name: in_proj_weight, compute: fp16"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("."));
  EXPECT_EQ(decisions.attentions[0].compute, DType::F16);
}

TEST_F(Unit, ComputeSpreadsOverContractionsAlone) {
  addDecoder(2);
  apply({"module: '*.q', compute: bf16",
         "module: layers.0.attn.k, compute: fp16, storage: bf16, output: fp32",
         "class: RMSNorm, compute: fp32"});
  EXPECT_EQ(use("layers.0.attn.q.weight").compute, DType::F16);
  EXPECT_EQ(use("layers.0.attn.o.weight").output, DType::F16);
  EXPECT_EQ(use("layers.0.attn.k.weight").output, DType::F32);
  EXPECT_EQ(use("layers.0.attn.o.bias").compute, DType::F32);
  EXPECT_EQ(storage("layers.0.attn.o.weight"), "fp32");
  EXPECT_EQ(decisions.attentions[0].compute, DType::F16);
  EXPECT_EQ(decisions.attentions[1].compute, DType::BF16);
  EXPECT_EQ(unit("layers.0.attn.o.bias").compute, DType::F16);
  EXPECT_THAT(unit("layers.0.attn.o.bias").notes,
              ElementsAre("compute fp16 spread to all contractions from the "
                          "rule at p.yaml:4:3"));
}

TEST_F(Unit, ARuleForAllProjectionsLeavesNoNote) {
  addMultiheadAttention("attn");
  apply({"class: Linear, compute: fp16", narrow});
  EXPECT_THAT(decisions.units.at(0).notes, IsEmpty());
}

TEST_F(Unit, SkippingOneProjectionSkipsAllAndTheirBiases) {
  addMultiheadAttention("attn");
  for (const char *selector : {"module: attn.out_proj", "class: Linear",
                               "module: 're:out_proj'", "name: '*_weight'"}) {
    apply({narrow, std::string(selector) + ", skip: true"});
    for (const Model::Tensor &each : model.tensors) {
      EXPECT_EQ(storage(each.names[0]), "fp32");
      EXPECT_EQ(use(each.names[0]).compute, DType::F32);
    }
    EXPECT_EQ(decisions.attentions[0].compute, std::nullopt);
    EXPECT_THAT(decisions.units[0].notes,
                ElementsAre(AllOf(StartsWith("skip"), HasSubstr("p.yaml:4"))));
  }
}

TEST_F(Unit, ASkipSpreadsAtItsPlaceInTheOrder) {
  addMultiheadAttention("attn");
  apply({narrow, "class: Linear, skip: true",
         "name: attn.in_proj_weight, storage: bf16"});
  EXPECT_EQ(storage("attn.in_proj_weight"), "bf16");
  EXPECT_EQ(storage("attn.in_proj_bias"), "fp32");
  EXPECT_EQ(storage("attn.out_proj.weight"), "fp32");
}

TEST_F(Unit, SkipsOfNormsAndProjectionsLeaveEachOther) {
  addDecoder();
  apply({narrow, "module: '*.q_norm', skip: true",
         "name: '*.q.bias', skip: true"});
  EXPECT_EQ(storage("layers.0.attn.q_norm.weight"), "fp32");
  EXPECT_EQ(storage("layers.0.attn.q.weight"), "fp8_e4m3");
  EXPECT_EQ(decisions.attentions[0].compute, DType::BF16);
  apply({narrow, "module: '*.q', skip: true"});
  EXPECT_EQ(storage("layers.0.attn.q_norm.weight"), "fp8_e4m3");
}

TEST_F(Unit, TrueSharesLikeAttentionWhereverTheRuleStands) {
  addDecoder();
  apply({"module: '*.up', compute: fp16", "class: MLP, unit: true"});
  EXPECT_EQ(use("layers.0.mlp.gate.weight").compute, DType::F16);
  EXPECT_EQ(unit("layers.0.mlp.gate.weight").path, "layers.0.mlp");
  EXPECT_FALSE(unit("layers.0.mlp.gate.weight").attention);
}

TEST_F(Unit, OnlyALaterRuleNestsAUnit) {
  addDecoder();
  apply({"class: MLP, unit: true", "module: 'layers.*', unit: true"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("embed", "rope", "layers.0", "head"));
  EXPECT_TRUE(unit("layers.0.norm.weight").attention);
  apply({"class: Block, unit: true", "class: MLP, unit: true"});
  EXPECT_THAT(getUnitPaths(),
              ElementsAre("embed", "rope", "layers.0", "layers.0.mlp", "head"));
}

TEST_F(Unit, FalseStopsTheSpread) {
  addMultiheadAttention("attn");
  apply({narrow, "class: Linear, skip: true", "module: attn, unit: false"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("attn", "attn.out_proj"));
  EXPECT_FALSE(decisions.units[0].attention);
  EXPECT_EQ(storage("attn.in_proj_weight"), "fp8_e4m3");
  EXPECT_EQ(decisions.attentions[0].unit, std::nullopt);
}

TEST_F(Unit, AttentionInAnUnknownClassWarnsUntilItIsAUnit) {
  model.classes["mix"] = {"Mixer"};
  model.attentions = {
      {{.scope = "mix"}, {addLinear("mix.qkv"), addLinear("mix.o")}}};
  apply({"kind: weight, storage: bf16"});
  EXPECT_THAT(decisions.warnings, IsEmpty());
  apply({narrow});
  EXPECT_THAT(getWarningCodes(), ElementsAre("attention-outside-unit"));
  EXPECT_EQ(decisions.attentions[0].compute, std::nullopt);
  apply({narrow, "class: Mixer, unit: true"});
  EXPECT_THAT(decisions.warnings, IsEmpty());
  EXPECT_EQ(decisions.attentions[0].compute, DType::BF16);
  EXPECT_TRUE(decisions.units[0].attention);
}

TEST_F(Unit, AttentionWithoutAScopeFollowsItsProjections) {
  addMultiheadAttention("attn");
  model.attentions[0].site = {};
  apply({narrow});
  EXPECT_EQ(decisions.attentions[0].unit, 0u);
}

TEST_F(Unit, StructureMakesUnitsWithoutClassNames) {
  auto addAttention = [&](const char *in, const char *out) {
    model.attentions.push_back(
        {{}, {addProjection(in, ""), addProjection(out, "")}});
  };
  addAttention("b.qkv.", "b.o.");
  addAttention("b.qkv2.", "b.o2.");
  addAttention("in_", "out_");
  addProjection("b.fc.", "");
  apply({narrow, "name: b.o.weight, skip: true"});
  EXPECT_THAT(getUnitPaths(),
              ElementsAre("b", "attention0", "attention1", "b.fc"));
  EXPECT_TRUE(unit("out_bias").attention);
  EXPECT_EQ(storage("b.qkv.bias"), "fp32");
  EXPECT_EQ(storage("b.fc.weight"), "fp8_e4m3");
  EXPECT_EQ(decisions.attentions[0].compute, std::nullopt);
  EXPECT_EQ(decisions.attentions[1].compute, DType::BF16);
}

TEST_F(Unit, HeadsThatShareAProjectionAreOneUnit) {
  size_t first = addTensor("a.h0.w", Kind::Weight);
  size_t second = addTensor("a.h1.w", Kind::Weight);
  size_t out = addTensor("a.o.w", Kind::Weight);
  model.attentions = {{{}, {first, out}}, {{}, {second, out}}};
  apply({"module: a.h0, compute: fp16"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("a"));
  EXPECT_EQ(decisions.attentions[1].compute, DType::F16);
  apply({"module: a, unit: false"});
  EXPECT_THAT(getUnitPaths(), ElementsAre("a.h0", "a.h1", "a.o"));
}

} // namespace
} // namespace diecast::policy
