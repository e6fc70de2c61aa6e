// Tests the warnings about rules that are overridden, or that do harm.

#include "PolicyFixture.h"

namespace diecast::policy {
namespace {

class Warn : public PolicyFixture {
protected:
  Warn() { addDecoder(2); }

  Strings codes(const Strings &rules) {
    apply(rules);
    return getWarningCodes();
  }
};

const std::string fp8 = "kind: [weight, embedding], storage: fp8_e4m3";

TEST_F(Warn, OfAnExceptionBeforeItsGeneralRule) {
  for (std::string field : {"skip: true", "storage: bf16"}) {
    std::string exception = "module: '*.up', kind: weight, " + field;
    ASSERT_THAT(codes({exception, fp8}), ElementsAre("overridden-rule"));
    EXPECT_THAT(decisions.warnings[0].message,
                AllOf(StartsWith("the rule at p.yaml:3:3 has no effect"),
                      HasSubstr("p.yaml:4:3")));
    EXPECT_THAT(codes({fp8, exception}), IsEmpty());
  }
  EXPECT_THAT(codes({"module: '*.mlp', unit: true", "class: MLP, unit: false"}),
              ElementsAre("overridden-rule"));
}

TEST_F(Warn, OfARuleThatASpreadOverrides) {
  EXPECT_THAT(codes({"module: '*.q', kind: weight, compute: fp16",
                     "module: '*.k', compute: bf16"}),
              ElementsAre("overridden-rule"));
}

TEST_F(Warn, NotOfARuleOfWhichSomethingHolds) {
  const std::string up = "module: '*.up', kind: weight, ";
  EXPECT_THAT(codes({up + "storage: bf16, compute: bf16", fp8}), IsEmpty());
  EXPECT_THAT(codes({up + "storage: fp8_e4m3", fp8}), IsEmpty());
  EXPECT_THAT(codes({"kind: weight, compute: bf16", up + "skip: true", fp8}),
              IsEmpty());
}

TEST_F(Warn, OfFp32ComputeFromSomethingNarrower) {
  const std::string head = "module: head, compute: fp32";
  EXPECT_THAT(codes({head, "kind: embedding, gather: bf16"}),
              ElementsAre("narrow-gather"));
  EXPECT_THAT(codes({head, "kind: weight, wire: bf16"}),
              ElementsAre("narrow-wire"));
  EXPECT_THAT(decisions.warnings[0].message,
              StartsWith("the rule at p.yaml:4:3 feeds the fp32 compute of "
                         "'embed.weight' from a wire in bf16"));
  EXPECT_THAT(codes({fp8, head, "kind: weight, gather: bf16, wire: bf16"}),
              IsEmpty());
  EXPECT_THAT(codes({"kind: weight, wire: bf16"}), IsEmpty());
}

TEST_F(Warn, OnceOfAllNormsThatARuleNarrows) {
  ASSERT_THAT(codes({"module: '*', compute: bf16"}),
              ElementsAre("narrowed-norm"));
  EXPECT_THAT(decisions.warnings[0].message,
              AllOf(HasSubstr("'layers.0.attn.q_norm.weight'"),
                    HasSubstr("'layers.1.norm.weight' from fp32 to bf16")));
  EXPECT_THAT(codes({"module: '*', compute: bf16", "class: '*Norm', skip: on"}),
              IsEmpty());
  model.classes.clear();
  EXPECT_THAT(codes({"kind: other, storage: fp8_e4m3"}),
              ElementsAre("narrowed-norm"));
}

TEST_F(Warn, OfANarrowedBuffer) {
  for (std::string key : {"storage", "compute", "wire"})
    EXPECT_THAT(codes({"kind: buffer, " + key + ": bf16"}),
                ElementsAre("narrowed-buffer"));
}

TEST_F(Warn, OfAGateOnlyIfItChoosesExperts) {
  EXPECT_THAT(codes({fp8}), IsEmpty());
  addTensor("layers.1.mlp.experts.up", Kind::Weight);
  ASSERT_THAT(codes({fp8}), ElementsAre("narrowed-router"));
  EXPECT_THAT(decisions.warnings[0].message,
              HasSubstr("the router 'layers.1.mlp.gate.weight' from fp32"));
}

} // namespace
} // namespace diecast::policy
