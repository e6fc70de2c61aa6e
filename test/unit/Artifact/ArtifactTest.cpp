// Tests the artifact's folder, and the rules that a schedule obeys.

#include "diecast/Artifact/Artifact.h"

#include "Support/Testing.h"
#include "diecast/Artifact/Verify.h"

namespace diecast::test {
namespace {

using namespace schedule;

/// Has one of everything.
Artifact makeSample() {
  Encoding bf16 = Encoding::get({6, 4}, {DType::BF16}, {});
  Encoding fp8 = Encoding::get({6, 4}, {DType::E4M3, Scaling::Channel}, {0});
  return {{.architecture = "x86_64",
           .features = {"avx2"},
           .ranks = 3,
           .sizes = {{.op = Size::Op::Dim},
                     {.value = INT64_MIN},
                     {Size::Op::Select, 0, 0, {0, 1, 0}}},
           .checks = {{2, "a \"quoted\"\nmessage"}},
           .buffers = {{DType::I64, 0}, {DType::Bool, 0}, {}, {}, {}, {}, {}},
           .inputs = {{"ids", {-1}, 0}},
           .outputs = {{"y", {0, 2}, 6}},
           .residents = {{{"mask"}, {2}, 1}},
           .parameters = {{{"w", "tied"}, bf16, fp8, true}},
           .groups = {{"root", {0}}},
           .kernels = {{"kernel", {"it failed"}}},
           .steps = {GatherStart{0}, GatherWait{0}, Decode{0, 2},
                     Lookup{0, 0, 3, "embed"},
                     FusedGemm{0, 1, 1, 0, 0, 5, 4, DType::BF16, DType::F16, 3,
                               2, 4},
                     Release{0}, Matmul{1, 0, 1, 2, 0, 3, 4, 5},
                     Dispatch{0, {5, 1}, {6}, {2}, "act"}}},
          std::string("\177ELF\0\xFF", 6)};
}

class Artifacts : public FolderTest {
protected:
  void edit(const std::string &from, const std::string &to) {
    writeArtifact(makeSample(), folder);
    std::string text = readFile(at("schedule.json"));
    writeFile(at("schedule.json"),
              text.replace(text.find(from), from.size(), to));
  }
};

TEST_F(Artifacts, ReadsBackWhatItWrote) {
  writeArtifact(makeSample(), at("a/b"));
  Artifact artifact = readArtifact(at("a/b"));
  EXPECT_EQ(artifact.library, makeSample().library);
  EXPECT_EQ(artifact.schedule.sizes[1].value, INT64_MIN);
  EXPECT_EQ(artifact.schedule.parameters[0].gather,
            makeSample().schedule.parameters[0].gather);
  EXPECT_EQ(std::get<FusedGemm>(artifact.schedule.steps[4]).bias, 2u);
  writeArtifact(artifact, at("c"));
  EXPECT_EQ(readFile(at("c/schedule.json")), readFile(at("a/b/schedule.json")));
}

TEST_F(Artifacts, ReplacesOnlyItsOwnFiles) {
  writeFile(at("notes"), "mine");
  writeArtifact(makeSample(), folder);
  writeArtifact({}, folder);
  EXPECT_THAT(readArtifact(folder).library, IsEmpty());
  EXPECT_THAT(list(), ElementsAre("kernels.so", "notes", "schedule.json"));

  writeFile(at("schedule.json"), "{}");
  EXPECT_ERROR(writeArtifact({}, folder), "is not part of an artifact");
  EXPECT_EQ(readFile(at("schedule.json")), "{}");
  EXPECT_ERROR(writeArtifact({}, at("notes")), "cannot create the folder");
}

TEST_F(Artifacts, RefusesANewerVersionByName) {
  edit(R"("version": 1)", R"("version": 2)");
  EXPECT_ERROR(readArtifact(folder),
               "has format version 2, and this Diecast reads up to version 1");
}

TEST_F(Artifacts, NoticesEditsButNotReformatting) {
  edit(R"("ranks": 3)", "\"ranks\"  :\r\n3");
  EXPECT_EQ(readArtifact(folder).schedule.ranks, 3);
  writeFile(at("kernels.so"), "other");
  EXPECT_ERROR(readArtifact(folder), "kernels.so does not match its checksum");
  edit(R"("ranks": 3)", R"("ranks": 4)");
  EXPECT_ERROR(readArtifact(folder), "json does not match its checksum");
}

TEST_F(Artifacts, RefusesWhatIsNotAnArtifact) {
  EXPECT_ERROR(readArtifact(folder), "it has no schedule.json");
  for (const char *text :
       {"", "[]", "{}", R"({"format":"diecast-artifact","version":"1"})",
        R"({"format":"diecast-artifact","version":1,"checksums":[]})"}) {
    writeFile(at("schedule.json"), text);
    EXPECT_ERROR(readArtifact(folder), "is damaged") << text;
  }
}

/// Expects that changing the sample `s` makes it invalid.
#define EXPECT_INVALID(change, message)                                        \
  EXPECT_ERROR(Schedule s = makeSample().schedule; change; verify(s), message)

FusedGemm &gemm(Schedule &s) { return std::get<FusedGemm>(s.steps[4]); }
Dispatch &dispatch(Schedule &s) { return std::get<Dispatch>(s.steps[7]); }

TEST(Verify, ChecksReferences) {
  EXPECT_INVALID(s.ranks = 0, "expected 1 to 4096 ranks");
  EXPECT_INVALID(s.sizes[0].value = -1, "size 0: there is no input");
  EXPECT_INVALID(s.sizes[0].axis = 1, "there is no axis 1");
  EXPECT_INVALID(s.sizes[2].operands[0] = 2, "does not come first");
  EXPECT_INVALID(s.sizes[2].op = Size::Op::Add, "expected 2 operands");
  EXPECT_INVALID(s.checks[0].condition = 9, "check 0: there is no size 9");
  EXPECT_INVALID(s.buffers[0].elements = 9, "buffer 0: there is no size 9");
  EXPECT_INVALID(s.outputs[0].buffer = 9, "output 0: there is no buffer 9");
  EXPECT_INVALID(gemm(s).parameter = 9, "step 4: there is no parameter 9");
  EXPECT_INVALID(dispatch(s).kernel = 9, "there is no kernel 9");
  EXPECT_INVALID(s.groups.push_back(s.groups[0]), "already in a group");
}

TEST(Verify, ChecksParameters) {
  EXPECT_INVALID(s.parameters[0].names.clear(), "it has no name");
  EXPECT_INVALID(s.parameters[0].gather.group[0] = 0, "scale groups of [0, 4]");
  EXPECT_INVALID(s.parameters[0].storage.shape[0] = 7, "shapes differ");
  EXPECT_INVALID(s.parameters[0].storage.shape[0] = -1, "no tensor has");
  EXPECT_INVALID(s.parameters[0].storage.format.element = DType::I8,
                 "int8 is not a format");
}

TEST(Verify, ChecksTheOrderOfSteps) {
  EXPECT_INVALID(s.steps[1] = Release{0}, "in that order");
  EXPECT_INVALID(s.steps[2] = Release{0}, "'w' is read while it is not");
  EXPECT_INVALID(s.steps.emplace_back(GatherStart{0}), "never waited for");
  EXPECT_INVALID(gemm(s).input = 5, "is read before it is written");
  EXPECT_INVALID(dispatch(s).results[0] = 0, "buffer 0 is read-only");
  EXPECT_INVALID(dispatch(s).results[0] = 5, "buffer 5 is used twice");
  EXPECT_INVALID(s.residents[0].buffer = 0, "has two owners");
}

TEST(Verify, ChecksContractionsAndLookups) {
  EXPECT_INVALID(gemm(s).n = 6, "the window lies outside");
  EXPECT_INVALID(gemm(s).firstColumn = -1, "the window lies outside");
  EXPECT_INVALID(gemm(s).contractionAxis = 2, "no contraction axis 2");
  EXPECT_INVALID(gemm(s).compute = DType::E4M3, "found fp8_e4m3");
  EXPECT_INVALID(s.parameters[0].gather.group[1] = 1, "scale varies");
  EXPECT_INVALID(s.buffers[4].type = DType::F16, "dtypes differ");
  EXPECT_INVALID(s.buffers[0].type = DType::I32, "expected int64 indices");
}

} // namespace
} // namespace diecast::test
