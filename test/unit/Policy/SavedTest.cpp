// Policies as people and programs save them, and the limits on their size.

#include "PolicyFixture.h"
#include "Support/Testing.h"

namespace diecast::policy {
namespace {

std::string replace(std::string text, std::string_view from,
                    std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos;
       at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string repeat(const std::string &text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i)
    all += replace(text, "#", std::to_string(i));
  return all;
}

std::string toUtf16(const std::string &ascii, bool bigEndian) {
  std::string text = bigEndian ? "\xFE\xFF" : "\xFF\xFE";
  for (char letter : ascii)
    text += bigEndian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return text;
}

const std::string yaml = "version: 1\n"
                         "rules:\n"
                         "  - kind: weight # all of them\n"
                         "    storage: fp8_e4m3:block\n"
                         "  - {name: \"*.bias\", wire: fp32}\n";
const std::string json = R"({
  "version": 1,
  "rules": [
    {"kind": ["weight"], "storage": "fp8_e4m3:block"},
    {"name": "*.bias", "wire": "fp32"}
  ]
}
)";

class Saved : public PolicyFixture {
protected:
  Saved() { addLinear("fc"); }

  /// The weight's storage and the bias's wire format, or the first fault.
  std::string read(const std::string &text) {
    llvm::Expected<Policy> policy = parsePolicy(text, "p.yaml");
    if (!policy)
      return getMessages(policy.takeError()).front();
    decisions = llvm::cantFail(resolve(*policy, model));
    return storage("fc.weight") + " " + tensor("fc.bias").wire.getName();
  }
};

TEST_F(Saved, EveryEditorsFormGivesTheSameDecisions) {
  for (const std::string &text : {yaml, json}) {
    std::string windows = replace(text, "\n", "\r\n");
    for (const std::string &variant :
         {text, windows, "\xEF\xBB\xBF" + windows, toUtf16(windows, false),
          toUtf16(windows, true), replace(text, "\n", "\r"),
          replace(text, "\n", " \t\n\n"), replace(text, ": ", ":\t"),
          "\n\n" + text.substr(0, text.size() - 1),
          replace(replace(text, "fp8_e4m3:block", "FP8_E4M3:Block"), "fp32",
                  "torch.Float32")})
      EXPECT_EQ(read(variant), "fp8_e4m3:block fp32") << variant;
  }
  for (const std::string &variant :
       {replace(json, "  ", "\t"), replace(replace(json, " ", ""), "\n", ""),
        replace(json, ".bias", "\\u002ebias"), "\t" + json})
    EXPECT_EQ(read(variant), "fp8_e4m3:block fp32") << variant;
}

TEST_F(Saved, WhatCannotBeReadIsNamed) {
  EXPECT_THAT(read(replace(yaml, "  ", "\t")),
              StartsWith("p.yaml:3:1: expected spaces, found a tab"));
  for (const char *pattern : {"*.bias", "*bias", "*", "[fc.bias, *Norm]"})
    EXPECT_THAT(read(replace(yaml, "\"*.bias\"", pattern)),
                AllOf(StartsWith("p.yaml:5:"), HasSubstr("in quotes")));
  EXPECT_THAT(read(toUtf16(yaml, false).substr(2)),
              HasSubstr("save the policy as UTF-8"));
  EXPECT_THAT(read("# caf\xE9\n" + yaml),
              HasSubstr("save the policy as UTF-8"));
}

TEST_F(Saved, ARuleForEachOfManyTensorsIsWithinTheLimits) {
  llvm::Expected<Policy> policy = parsePolicy(
      "version: 1\nrules:\n" +
          repeat("- {name: model.layers.60.mlp.experts.#.down_proj.weight, "
                 "storage: mxfp8, wire: mxfp8}\n",
                 40'000),
      "p.yaml");
  ASSERT_THAT(getMessages(policy.takeError()), IsEmpty());
  EXPECT_EQ(policy->rules.size(), 40'000);
}

TEST_F(Saved, EachLimitIsNamed) {
  EXPECT_THAT(read(yaml + std::string(4 << 20, '\n')),
              StartsWith("p.yaml: expected a policy of at most 4 MiB"));
  for (const char *opening : {"[", "{a: ", "- "})
    EXPECT_THAT(read(repeat(opening, 100'000)),
                HasSubstr("at most 32 nested lists and mappings"));
  EXPECT_THAT(read(repeat("- &a# x\n", 4097)),
              StartsWith("p.yaml:4097:3: expected at most 4096 anchors"));
  EXPECT_THAT(read(repeat("%TAG !a#! x\n", 65) + "---\n" + yaml),
              HasSubstr("at most 64 %TAG directives"));
  EXPECT_THAT(read("a: " + std::string(300'000, 'x')),
              HasSubstr("at most 256 KiB in one string"));
  EXPECT_THAT(read("version: 1\nextends: [" + repeat("rl, ", 1025) + "]"),
              HasSubstr("at most 1024 entries of 'extends'"));
}

TEST_F(Saved, AnotherFileGivesAHundredFaultsAtMost) {
  for (const std::string &text :
       {repeat("token#: 1\n", 5000), yaml + repeat("  - word#\n", 5000)}) {
    std::vector<std::string> messages =
        getMessages(parsePolicy(text, "p.yaml").takeError());
    ASSERT_EQ(messages.size(), 101);
    EXPECT_THAT(messages.back(), HasSubstr("more than 100 faults"));
  }
}

TEST_F(Saved, AliasesCountAsWhatTheyStandFor) {
  std::string doubling = "a0: &a0 x\n";
  for (int i = 0; i < 80; ++i)
    doubling += replace(replace("a%: &a% [*a#, *a#]\n", "#", std::to_string(i)),
                        "%", std::to_string(i + 1));
  for (const std::string &text :
       {doubling, "rules: &all [" + repeat("{name: *all}, ", 1000) + "]"})
    EXPECT_THAT(read(text), HasSubstr("at most 500000 keys and values"));
  EXPECT_THAT(
      read("- &a " + std::string(200'000, 'x') + "\n" + repeat("- *a\n", 100)),
      HasSubstr("at most 16 MiB of strings"));
}

class SavedFile : public test::FolderTest {};

TEST_F(SavedFile, AHugeOneIsRefusedUnread) {
  writeFile(at("p.yaml"), "version: 1\n");
  std::filesystem::resize_file(at("p.yaml"), uint64_t(1) << 40);
  EXPECT_THAT(getMessages(loadPolicy(at("p.yaml")).takeError()),
              ElementsAre(HasSubstr("at most 4 MiB")));
}

} // namespace
} // namespace diecast::policy
