// Tests the forms of file that are read, and the faults that need no model.

#include "PolicyFixture.h"

namespace diecast::policy {
namespace {

Strings parse(llvm::StringRef text) {
  return getMessages(parsePolicy(text, "p.yaml").takeError());
}

/// The one fault of a text.
std::string fault(llvm::StringRef text) {
  Strings messages = parse(text);
  EXPECT_THAT(messages, testing::SizeIs(1));
  return messages.empty() ? "" : messages.front();
}

/// The rule's first key is at line 3, column 4.
std::string ruleFault(const std::string &rule) {
  return fault("version: 1\nrules:\n- {" + rule + "}\n");
}

class Parse : public PolicyFixture {
protected:
  /// The storage and compute that a text gives a lone weight.
  std::string read(llvm::StringRef text) {
    model = {};
    addLinear("fc");
    llvm::Expected<Policy> policy = parsePolicy(text, "p.yaml");
    if (!policy)
      return toString(policy.takeError());
    decisions = cantFail(resolve(*policy, model));
    return storage("fc.weight") + " " +
           std::string(getName(use("fc.weight").compute));
  }
};

TEST_F(Parse, ReadsWhatEditorsAndProgramsWrite) {
  for (const char *text : {
           "version: 1\nrules:\n  - kind: weight\n    storage: fp16",
           "\xEF\xBB\xBFversion: 1\nrules: [{kind: weight, storage: fp16}]\n",
           "version: 1\r\nrules:\r\n- kind: weight\r\n  storage: fp16\r\n",
           "version: 1\rrules:\r- kind: weight\r  storage: fp16\r",
           "version:\u00A01\nrules: [{kind: weight,\u00A0storage: fp16}]",
           "---\nrules: [{kind: [weight], storage: fp16}]\nversion: 1\n...\n",
           "version: 1\n\t\n\t# a\nrules: [{kind: weight, storage:\tfp16}]\t\n",
           ("{\n\t\"version\":1.0,\n\t\"rules\":[{\"kind\":\"weight\","
            "\"storage\":\"fp16\",\"frozen\":true}]\n}"),
       })
    EXPECT_EQ(read(text), "fp16 fp32") << text;
}

TEST_F(Parse, ReadsUtf16) {
  std::string text = "\xFF\xFE";
  for (char c : std::string("version: 1\nrules: [{name: '*', storage: half}]"))
    text += {c, '\0'};
  EXPECT_EQ(read(text), "fp16 fp32");
}

TEST_F(Parse, ReadsPastedSpellings) {
  EXPECT_EQ(read("version: 1\nrules:\n- {kind: weight, compute: BFloat16,\n"
                 "   storage: torch.float8_e4m3fn:channel}"),
            "fp8_e4m3:channel bf16");
}

TEST_F(Parse, OwnKeysBeatMergedOnesAndEarlierMergesBeatLater) {
  EXPECT_EQ(read("version: 1\nrules:\n"
                 "- &a {kind: bias, storage: bf16}\n"
                 "- &b {<<: *a, storage: fp32, compute: &half fp16}\n"
                 "- {kind: weight, <<: [*a, *b]}\n"),
            "bf16 fp16");
  EXPECT_EQ(read("version: 1\nrules:\n- {kind: bias, storage: &half fp16}\n"
                 "- &self {<<: *self, kind: weight, compute: *half}\n"),
            "fp32 fp16");
}

TEST_F(Parse, RulesMayBeAbsent) {
  for (const char *text :
       {"version: 1", "version: 1\nrules:", "version: 1\nrules: []"})
    EXPECT_EQ(read(text), "fp32 fp32") << text;
}

TEST(ParseFault, EmptyFile) {
  for (const char *text : {"", "\n", "# nothing\n", "\xEF\xBB\xBF"})
    EXPECT_THAT(fault(text),
                StartsWith("p.yaml:1:1: expected a policy, found an empty"));
}

TEST(ParseFault, MissingFile) {
  EXPECT_THAT(getMessages(loadPolicy("absent.yaml").takeError()),
              ElementsAre("absent.yaml: cannot read the policy: no such file "
                          "or directory"));
}

TEST(ParseFault, Version) {
  EXPECT_THAT(fault("rules: []"),
              StartsWith("p.yaml:1:1: expected the key 'version'"));
  EXPECT_EQ(fault("version: 2\nnovelty: 1"),
            "p.yaml:1:10: expected 1 for 'version', found '2'; this policy "
            "needs a newer diecast");
  EXPECT_THAT(fault("version: [1]"), HasSubstr("found a list"));
  EXPECT_THAT(fault("version:"), HasSubstr("found no value"));
}

TEST(ParseFault, UnknownKey) {
  EXPECT_EQ(fault("verison: 1"),
            "p.yaml:1:1: unknown key 'verison'; did you mean 'version'?");
  EXPECT_EQ(ruleFault("kind: weight, storge: bf16"),
            "p.yaml:3:18: unknown key 'storge'; did you mean 'storage'?");
  EXPECT_THAT(ruleFault("kind: weight, storage:bf16"),
              HasSubstr("put a space after the key's colon"));
}

TEST(ParseFault, ColumnsIgnoreTheByteOrderMarkAndCountCharacters) {
  EXPECT_THAT(fault("\xEF\xBB\xBFversion: 0"), StartsWith("p.yaml:1:10:"));
  EXPECT_THAT(fault("version: 1\r\nrules:\r\n- {name: \xC3\xA9, skp: true}"),
              StartsWith("p.yaml:3:13:"));
}

TEST(ParseFault, UnknownFormat) {
  EXPECT_EQ(ruleFault("kind: weight, storage: fp8_e4m4"),
            "p.yaml:3:27: expected a format for 'storage', found 'fp8_e4m4'; "
            "did you mean 'fp8_e4m3'?");
  for (auto [typo, meant] : {std::pair("f8E5M2:chanel", "'fp8_e5m2:channel'?"),
                             {"fp8", "'fp8_e4m3'?"},
                             {"bf61", "'bf16'?"}})
    EXPECT_THAT(ruleFault(std::string("kind: weight, wire: ") + typo),
                HasSubstr(meant));
  for (const char *format : {"int8", "fp64", "bf16:channel", "[bf16]"})
    EXPECT_THAT(ruleFault(std::string("kind: weight, gather: ") + format),
                HasSubstr("expected a format for 'gather'"));
}

TEST(ParseFault, Fp8IsNoArithmeticDType) {
  for (std::string key : {"compute", "output", "reduce"})
    EXPECT_THAT(ruleFault("kind: weight, " + key + ": fp8_e4m3"),
                HasSubstr("expected fp32, bf16 or fp16 for '" + key +
                          "', found 'fp8_e4m3'; fp8 is a format for"));
}

TEST(ParseFault, WrongValues) {
  for (auto [rule, message] : {
           std::pair("kind: weights, skip: true", "did you mean 'weight'?"),
           {"kind: weight, skip: 1", "expected true or false for 'skip'"},
           {"kind: weight, group: true", "expected a name for 'group'"},
           {"kind: weight, group: 'layers.*'", "expected a name for 'group'"},
           {"kind: weight, group: '{layer}'", "expected a name for 'group'"},
           {"kind: weight, group: [a, b]", "expected a name for 'group'"},
           {"kind: weight, overflow: eror", "did you mean 'error'?"},
           {"class: A, math: bf16", "expected fp32 for 'math', found 'bf16'"},
           {"name: [], skip: true", "found an empty list"},
           {"name: [a, [b]], skip: true", "3:14: expected a string or a list"},
           {"name: {a: b}, skip: true", "found a mapping"},
           {"name: null, skip: true", "found no value"},
           {"name: '', skip: true", "found ''"},
           {"name: 'a[', skip: true", "3:10: expected a glob, found 'a['"},
           {"name: 're:(', skip: true", "3:10: expected a regular expression"},
           {"name: a, skip: true, <<: b", "expected a mapping for '<<'"},
           {"name: a, skip: true, [b]: c", "expected a key, found a list"},
       })
    EXPECT_THAT(ruleFault(rule), HasSubstr(message));
}

TEST(ParseFault, WrongShapes) {
  EXPECT_THAT(fault("- {kind: weight}"), HasSubstr("found a list"));
  EXPECT_THAT(fault("version: 1\nrules: {kind: weight}"),
              StartsWith("p.yaml:2:8: expected a list for 'rules'"));
  EXPECT_THAT(fault("version: 1\nrules: &r [*r]"),
              HasSubstr("expected a rule such as"));
}

TEST(ParseFault, IncompleteRules) {
  EXPECT_THAT(ruleFault("storage: bf16"),
              StartsWith("p.yaml:3:3: expected a selector"));
  EXPECT_THAT(ruleFault("kind: weight, optional: true"),
              StartsWith("p.yaml:3:3: expected a field to set"));
  EXPECT_THAT(ruleFault("name: a, unit: true"),
              HasSubstr("'unit' applies to modules"));
  EXPECT_THAT(ruleFault("kind: other, math: fp32"),
              HasSubstr("'math' applies to ops"));
}

TEST(ParseFault, DuplicateKey) {
  EXPECT_THAT(fault("version: 1\nrules: []\nrules: []"),
              StartsWith("p.yaml:3:1: duplicate key 'rules', first on line 2"));
  EXPECT_THAT(ruleFault("name: a, skip: true, 'name': b"),
              StartsWith("p.yaml:3:25: duplicate key 'name'"));
}

TEST(ParseFault, SecondDocument) {
  EXPECT_THAT(fault("version: 1\n---\nversion: 1\n"),
              StartsWith("p.yaml:2:1: expected one document"));
}

TEST(ParseFault, UnquotedStar) {
  for (const char *pattern : {"*Norm", "*.mlp.*", "*", "*_proj.weight"})
    EXPECT_THAT(ruleFault(std::string("class: ") + pattern + ", skip: true"),
                AllOf(StartsWith("p.yaml:3:11:"), HasSubstr("in quotes")));
}

TEST(ParseFault, Syntax) {
  EXPECT_THAT(fault("version: 1\nrules:\n\t- kind: weight"),
              StartsWith("p.yaml:3:1: expected spaces, found a tab"));
  EXPECT_THAT(fault("version: 1\n\trules: []"),
              StartsWith("p.yaml:2:1: expected spaces, found a tab"));
  EXPECT_THAT(fault("version: 1\nrules:\n- {kind: weight\n- {kind: bias}"),
              AllOf(HasSubstr("invalid YAML"), HasSubstr("starts on line 3")));
  EXPECT_THAT(fault("version: 1\n# \x80\n"),
              StartsWith("p.yaml:2:3: expected YAML text"));
  EXPECT_THAT(fault("version: &a 1\nrules: &a []"),
              StartsWith("p.yaml:2:8: expected a new anchor name"));
}

TEST(ParseFault, PastedText) {
  EXPECT_THAT(fault("```yaml\nversion: 1\n```\n"),
              StartsWith("p.yaml:1:1: expected YAML, found a Markdown code"));
  EXPECT_THAT(fault("{\n  // all\n  \"version\": 1\n}"),
              StartsWith("p.yaml:2:3: expected YAML, found '//'"));
}

TEST(ParseFault, AllAreReportedOnceAndInOrder) {
  EXPECT_THAT(parse("version: 1\nrules:\n- &a {kind: wait, storage: x}\n- *a\n"
                    "- {kind: bias, skp: true}\nrules: []"),
              ElementsAre(StartsWith("p.yaml:3:13"), StartsWith("p.yaml:3:28"),
                          StartsWith("p.yaml:5:16"), StartsWith("p.yaml:6:1")));
}

} // namespace
} // namespace diecast::policy
