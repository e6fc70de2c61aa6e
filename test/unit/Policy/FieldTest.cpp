// Tests each field's default, the order of rules, and tied tensors.

#include "PolicyFixture.h"

namespace diecast::policy {
namespace {

class Field : public PolicyFixture {
protected:
  Field() { addTensor("fc.w", Kind::Weight, "fc"); }

  /// What these fields decide for the weight.
  const Decisions::Tensor &set(const std::string &fields) {
    apply({"name: fc.w, " + fields});
    return tensor("fc.w");
  }
};

TEST_F(Field, NoRulesLeaveTheGraph) {
  size_t cast = addTensor("half.w", Kind::Weight, "half", DType::F16);
  model.uses[cast].output = DType::F32;
  apply({});
  EXPECT_EQ(storage("half.w"), "fp16");
  EXPECT_EQ(use("half.w").compute, DType::F16);
  EXPECT_EQ(use("half.w").output, DType::F32);
  EXPECT_EQ(tensor("half.w").wire.getName(), "fp16");
  const Decisions::Tensor &plain = tensor("fc.w");
  EXPECT_EQ(plain.gather.getName(), "fp32");
  EXPECT_EQ(plain.wire.getName(), "bf16");
  EXPECT_EQ(plain.reduce, DType::F32);
  EXPECT_FALSE(plain.frozen);
  EXPECT_TRUE(plain.failOnOverflow);
  EXPECT_THAT(decisions.warnings, IsEmpty());
}

TEST_F(Field, GroupAndReshard) {
  EXPECT_EQ(set("frozen: true").group, "");
  EXPECT_TRUE(tensor("fc.w").reshard);
  EXPECT_EQ(set("group: '{block}.mlp', reshard: no").group, "{block}.mlp");
  EXPECT_FALSE(tensor("fc.w").reshard);
}

TEST_F(Field, TheLastRuleWinsForEachField) {
  apply({"name: fc.w, storage: bf16, compute: fp16, frozen: true, "
         "overflow: error",
         "kind: weight, storage: fp16, frozen: false"});
  EXPECT_EQ(storage("fc.w"), "fp16");
  EXPECT_EQ(use("fc.w").compute, DType::F16);
  EXPECT_FALSE(tensor("fc.w").frozen);
  EXPECT_TRUE(tensor("fc.w").failOnOverflow);
  apply({"name: fc.w, overflow: error", "name: fc.w, overflow: saturate"});
  EXPECT_FALSE(tensor("fc.w").failOnOverflow);
}

TEST_F(Field, OutputFollowsCompute) {
  set("compute: bf16");
  EXPECT_EQ(use("fc.w").output, DType::BF16);
  apply({"name: fc.w, output: fp32", "name: fc.w, compute: bf16"});
  EXPECT_EQ(use("fc.w").output, DType::F32);
}

TEST_F(Field, StorageLeavesCompute) {
  set("storage: fp8_e5m2");
  EXPECT_EQ(use("fc.w").compute, DType::F32);
}

TEST_F(Field, GatherIsTheNarrowerOfStorageAndCompute) {
  for (auto [fields, gather] :
       {std::pair("compute: bf16", "bf16"),
        {"storage: bf16, compute: fp32", "bf16"},
        {"storage: bf16, compute: fp16", "bf16"},
        {"storage: 'fp8_e4m3:tensor', compute: bf16", "fp8_e4m3:tensor"},
        {"gather: 'fp8_e4m3:channel', compute: bf16", "fp8_e4m3:channel"}})
    EXPECT_EQ(set(fields).gather.getName(), gather) << fields;
}

TEST_F(Field, WireKeepsWhatARuleKeepsWide) {
  for (auto [fields, wire] : {std::pair("storage: fp32", "fp32"),
                              {"compute: fp32", "fp32"},
                              {"output: fp32", "bf16"},
                              {"storage: fp16", "fp16"},
                              {"storage: fp8_e4m3", "bf16"},
                              {"storage: fp32, wire: fp8_e5m2", "fp8_e5m2"}})
    EXPECT_EQ(set(fields).wire.getName(), wire) << fields;
  addTensor("fc.table", Kind::Buffer);
  apply({"kind: weight, storage: fp32", "kind: weight, skip: true"});
  EXPECT_EQ(tensor("fc.w").wire.getName(), "bf16");
  EXPECT_EQ(tensor("fc.table").wire.getName(), "fp32");
}

TEST_F(Field, Fp8StorageIsAlwaysFrozen) {
  EXPECT_TRUE(set("frozen: true").frozen);
  EXPECT_TRUE(set("storage: fp8_e4m3, frozen: false").frozen);
  EXPECT_FALSE(set("gather: fp8_e4m3").frozen);
}

TEST_F(Field, SkipResetsFourFields) {
  std::string all = "name: fc.w, storage: fp16, compute: bf16, output: fp16, "
                    "gather: fp8_e4m3, reduce: bf16, wire: fp16, frozen: true";
  apply({all, "module: fc, skip: true"});
  EXPECT_EQ(storage("fc.w"), "fp32");
  EXPECT_EQ(tensor("fc.w").gather.getName(), "fp32");
  EXPECT_EQ(use("fc.w").compute, DType::F32);
  EXPECT_EQ(use("fc.w").output, DType::F32);
  EXPECT_EQ(tensor("fc.w").reduce, DType::BF16);
  EXPECT_EQ(tensor("fc.w").wire.getName(), "fp16");
  EXPECT_TRUE(tensor("fc.w").frozen);

  for (const Strings &rules :
       {Strings{"module: fc, skip: true", all},
        {all, "module: fc, skip: false"},
        {all, "module: fc, storage: fp16, skip: true"}}) {
    apply(rules);
    EXPECT_EQ(storage("fc.w"), "fp16");
  }
}

TEST_F(Field, AnFp8CheckpointIsTheDefaultStorage) {
  model.tensors[0].checkpoint = *Format::parse("fp8_e4m3:tensor");
  EXPECT_EQ(set("skip: true").storage.getName(), "fp8_e4m3:tensor");
  EXPECT_EQ(set("storage: bf16").storage.getName(), "bf16");
  model.tensors[0].checkpoint = Format{DType::BF16};
  EXPECT_EQ(set("skip: true").storage.getName(), "fp32");
}

TEST_F(Field, IntegersAndBooleansNeverChange) {
  addTensor("ids", Kind::Buffer, "", DType::I64);
  addTensor("mask", Kind::Other, "", DType::Bool);
  apply({"name: '*', storage: bf16, compute: bf16, gather: fp16, wire: fp16"});
  EXPECT_EQ(storage("ids"), "int64");
  EXPECT_EQ(use("ids").compute, DType::I64);
  EXPECT_EQ(tensor("ids").gather.getName(), "int64");
  EXPECT_EQ(tensor("mask").wire.getName(), "bool");
  EXPECT_THAT(decisions.warnings, IsEmpty());
  apply({"name: ids, storage: bf16"});
  EXPECT_THAT(getWarningCodes(), ElementsAre("no-float-tensor"));
}

class Tie : public PolicyFixture {
protected:
  Tie() { addDecoder(); }
};

TEST_F(Tie, ComputeAndOutputBelongToEachUse) {
  apply({"kind: [weight, embedding], storage: fp8_e4m3, compute: bf16",
         "module: head, compute: fp32"});
  EXPECT_EQ(storage("head.weight"), "fp8_e4m3");
  EXPECT_EQ(use("head.weight").compute, DType::F32);
  EXPECT_EQ(use("embed.weight").compute, DType::BF16);
  EXPECT_EQ(unit("head.weight").path, "head");
  EXPECT_EQ(unit("embed.weight").path, "embed");
  EXPECT_THAT(decisions.warnings, IsEmpty());
}

TEST_F(Tie, AnyNameReachesEveryUse) {
  apply({"name: head.weight, compute: fp16"});
  EXPECT_EQ(use("embed.weight").compute, DType::F16);
}

TEST_F(Tie, AnOwnerCountsOnlyIfNoUseRunsInIt) {
  model.tensors[0].names.emplace_back("shared.weight");
  apply({"module: shared, compute: fp16", "class: Embedding, compute: bf16"});
  EXPECT_EQ(use("head.weight").compute, DType::F16);
  EXPECT_EQ(use("embed.weight").compute, DType::BF16);
}

TEST_F(Tie, GatherServesTheWidestUse) {
  for (auto [head, gather] :
       {std::pair("bf16", "bf16"), {"fp32", "fp32"}, {"fp16", "fp32"}}) {
    apply({"module: embed, compute: bf16",
           std::string("module: head, compute: ") + head});
    EXPECT_EQ(tensor("head.weight").gather.getName(), gather);
  }
}

TEST_F(Tie, ChangingAnotherModulesStorageWarns) {
  for (const char *rule :
       {"module: head, skip: true", "module: head, storage: fp32",
        "name: head.weight, storage: fp32"}) {
    apply({"kind: [weight, embedding], storage: fp8_e4m3", rule});
    EXPECT_EQ(storage("embed.weight"), "fp32");
    ASSERT_THAT(getWarningCodes(), ElementsAre("tied-storage"));
    EXPECT_THAT(decisions.warnings[0].message,
                AllOf(HasSubstr("p.yaml:4:3"),
                      HasSubstr("from fp8_e4m3 for module 'embed'")));
  }
  apply({"kind: weight, storage: bf16"});
  EXPECT_THAT(getWarningCodes(), ElementsAre("tied-storage"));
}

TEST_F(Tie, AgreeingRulesDoNotWarn) {
  apply({"module: head, storage: bf16", "module: embed, storage: bf16"});
  EXPECT_THAT(decisions.warnings, IsEmpty());
  apply({"name: head.weight, storage: bf16",
         "name: embed.weight, storage: bf16"});
  EXPECT_THAT(decisions.warnings, IsEmpty());
}

TEST_F(Tie, NameRulesMustAgreeUnlessTheyShareAName) {
  for (const char *field : {"storage: bf16", "skip: true"})
    EXPECT_THAT(getFaults({"name: embed.weight, storage: fp8_e4m3",
                           std::string("name: 'head.*', ") + field}),
                ElementsAre(AllOf(StartsWith("p.yaml:4:3: 'head.weight' and "
                                             "'embed.weight' are one tied"),
                                  HasSubstr("p.yaml:3:3"))));
  apply({"name: '*.weight', storage: fp16", "name: 'head.*', storage: bf16"});
  EXPECT_EQ(storage("embed.weight"), "bf16");
}

} // namespace
} // namespace diecast::policy
