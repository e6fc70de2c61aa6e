// Tests the artifact's folder, and the rules that a schedule obeys.

#include "diecast/Artifact/Artifact.h"

#include "Support/Testing.h"
#include "diecast/Artifact/Verify.h"

#include <regex>

namespace diecast::test {
namespace {

using namespace schedule;

/// Has one of everything.
Artifact makeSample() {
  Encoding bf16 = Encoding::get({6, 4}, {DType::BF16}, {});
  Encoding fp8 = Encoding::get({6, 4}, *Format::parse("fp8_e4m3:channel"), {0});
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

Artifact makeGpuSample() {
  Artifact sample = makeSample();
  Schedule &schedule = sample.schedule;
  schedule.target = "sm_90a";
  schedule.parameters[0].storage = schedule.parameters[0].gather =
      Encoding::get({6, 4}, {DType::F32}, {});
  schedule.kernels = {{"kernel", {}, 128, 4096, {8, 128, 32}, {64, 64, 16}}};
  schedule.steps = {GatherStart{0}, GatherWait{0},
                    Launch{{{0, 2}}, {0}, {6}, {2}, {{0, 1}}, "linear"},
                    Release{0}};
  return {schedule, "// PTX", sample.library};
}

Artifact makeTrainingSample() {
  Artifact sample = makeSample();
  Schedule &schedule = sample.schedule;
  schedule.parameters.push_back(schedule.parameters[0]);
  schedule.parameters[1].copyOf = 0;
  schedule.groups.push_back({"root:backward", {1}});
  schedule.reductions = {{"root", {{0, 5}}}};
  schedule.steps.insert(schedule.steps.end(), {ReduceStart{0}, ReduceWait{0}});
  return sample;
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

// Diecast wrote each of these when its version was new. Never write them again.
TEST_F(Artifacts, ReadsEveryReleasedVersionWhole) {
  for (std::string name :
       {"version1", "version2-cpu", "version2-gpu", "version3-training"}) {
    std::string released = readFile(DIECAST_SAMPLES + name + ".json");
    // Their kernels are not kept, so they get the checksum of an empty file.
    bool isForGpu = name.ends_with("gpu");
    std::string key = isForGpu ? R"("ptx":")" : R"("library":")";
    std::string empty = "ef46db3751d8e999";
    released.replace(released.find(key) + key.size(), empty.size(), empty);
    writeFile(at("schedule.json"), released);
    writeFile(at(isForGpu ? "kernels.ptx" : "kernels.so"), "");
    Artifact artifact = readArtifact(folder);
    EXPECT_THAT(artifact.schedule.kernels, testing::Not(IsEmpty())) << name;
    writeArtifact(artifact, at(name));
    // Only launches are spelt differently now.
    std::string expected = std::regex_replace(
        released,
        std::regex(R"("parameter":null,("place":"[^"]*"),"reads":null)"),
        R"($1,"reads":[])");
    expected = std::regex_replace(
        expected,
        std::regex(R"(("parameter":\d+),("place":"[^"]*"),"reads":(\d+))"),
        R"($2,"reads":[{"elements":$3,$1}])");
    auto getSchedule = [](const std::string &text) {
      return text.substr(text.find("\n\"schedule\""));
    };
    EXPECT_EQ(getSchedule(readFile(at(name + "/schedule.json"))),
              getSchedule(expected));
  }
}

TEST_F(Artifacts, ReadsBackAGpuArtifact) {
  writeArtifact(makeGpuSample(), folder);
  EXPECT_THAT(readFile(at("schedule.json")), HasSubstr(R"("version": 4,)"));
  Artifact artifact = readArtifact(folder);
  EXPECT_EQ(artifact.library, "// PTX");
  EXPECT_EQ(artifact.cubin, makeGpuSample().cubin);
  EXPECT_EQ(artifact.schedule.kernels[0].sharedBytes, 4096);
  EXPECT_EQ(artifact.schedule.kernels[0].shardBox.pitch, 16);
  EXPECT_EQ(std::get<Launch>(artifact.schedule.steps[2]).reads[0].elements, 1u);

  for (std::string name : {"kernels.cubin", "kernels.ptx"}) {
    writeFile(at(name), "other");
    EXPECT_ERROR(readArtifact(folder), name + " does not match its checksum");
  }
  edit(R"("version": 4)", R"("version": 0)");
  EXPECT_ERROR(readArtifact(folder), "is damaged");
}

TEST_F(Artifacts, LeavesNoFileOfAnotherTarget) {
  Artifact gpu = makeGpuSample();
  writeArtifact(makeSample(), folder);
  writeArtifact(gpu, folder);
  EXPECT_THAT(list(),
              ElementsAre("kernels.cubin", "kernels.ptx", "schedule.json"));
  gpu.cubin.clear();
  writeArtifact(gpu, folder);
  EXPECT_THAT(list(), ElementsAre("kernels.ptx", "schedule.json"));
  writeArtifact(makeSample(), folder);
  EXPECT_THAT(list(), ElementsAre("kernels.so", "schedule.json"));

  writeFile(at("kernels.cubin"), "mine");
  writeArtifact(gpu, folder);
  EXPECT_EQ(readFile(at("kernels.cubin")), "mine");
  EXPECT_THAT(readArtifact(folder).cubin, IsEmpty());
  EXPECT_ERROR(writeArtifact(makeGpuSample(), folder),
               "kernels.cubin' is not part of an artifact");
}

TEST_F(Artifacts, RefusesANewerVersionByName) {
  edit(R"("version": 4)", R"("version": 5)");
  EXPECT_ERROR(readArtifact(folder),
               "has format version 5, and this Diecast reads up to version 4");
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
  EXPECT_INVALID(s.parameters[0].storage.format = DType::I8,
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
  EXPECT_INVALID(std::get<Matmul>(s.steps[6]).lhsAxis = 2, "axis 2");
  EXPECT_INVALID(gemm(s).compute = DType::E4M3, "found fp8_e4m3");
  EXPECT_INVALID(s.parameters[0].gather.group[1] = 1, "scale varies");
  EXPECT_INVALID(s.buffers[4].type = DType::F16, "dtypes differ");
  EXPECT_INVALID(s.buffers[0].type = DType::I32, "expected int64 indices");
}

#define EXPECT_INVALID_IN_TRAINING(change, message)                            \
  EXPECT_INVALID(s = makeTrainingSample().schedule; change, message)

TEST(Verify, ChecksCopiesAndGradients) {
  EXPECT_INVALID_IN_TRAINING(s.parameters[1].copyOf = 1,
                             "an earlier parameter");
  EXPECT_INVALID_IN_TRAINING(s.groups.pop_back(), "storage and sharding of");
  EXPECT_INVALID_IN_TRAINING(s.reductions[0].gradients.clear(), "no gradient");
  EXPECT_INVALID_IN_TRAINING(s.reductions[0].gradients[0].parameter = 1,
                             "'w' is a copy");
  EXPECT_INVALID_IN_TRAINING(s.reductions.push_back(s.reductions[0]),
                             "has two gradients");
  EXPECT_INVALID_IN_TRAINING(s.reductions[0].gradients[0].buffer = 0,
                             "found int64");
  EXPECT_INVALID_IN_TRAINING(s.parameters[0].storage = s.parameters[1].storage =
                                 s.parameters[0].gather,
                             "cannot be trained in fp8_e4m3:channel");
  EXPECT_INVALID_IN_TRAINING(s.outputs[0].name = "grad.w",
                             "name of the gradient");
}

TEST(Verify, ChecksTheOrderOfReductions) {
  EXPECT_INVALID_IN_TRAINING(s.steps.pop_back(), "never waited for");
  EXPECT_INVALID_IN_TRAINING(std::swap(s.steps[8], s.steps[9]),
                             "in that order");
  EXPECT_INVALID_IN_TRAINING(s.steps[6] = ReduceStart{0},
                             "buffer 5 is read before it is written");
  EXPECT_INVALID_IN_TRAINING(s.steps.push_back(s.steps[6]),
                             "buffer 5 is read-only");
}

#define EXPECT_INVALID_ON_GPU(change, message)                                 \
  EXPECT_INVALID(s = makeGpuSample().schedule; change, message)

Launch &launch(Schedule &s) { return std::get<Launch>(s.steps[2]); }

TEST(Verify, ChecksThatStepsFitTheTarget) {
  EXPECT_INVALID(s.target = "sm_70", "there is no target 'sm_70'");
  EXPECT_INVALID(s.steps[7] = Launch(), "not a step for the target cpu");
  EXPECT_INVALID_ON_GPU(s.steps[2] = Decode(0, 2), "for the target sm_90a");
}

TEST(Verify, ChecksLaunchesAndBoxes) {
  EXPECT_INVALID_ON_GPU(launch(s).variants[0].kernel = 9, "no kernel 9");
  EXPECT_INVALID_ON_GPU(launch(s).variants[0].blocks = 9, "no size 9");
  EXPECT_INVALID_ON_GPU(launch(s).reads[0].elements = 9, "no size 9");
  EXPECT_INVALID_ON_GPU(launch(s).reads.clear(), "a box for a parameter");
  EXPECT_INVALID_ON_GPU(launch(s).inputs.clear(), "a box for an input");
  EXPECT_INVALID_ON_GPU(std::swap(s.steps[1], s.steps[2]), "not gathered");
  EXPECT_INVALID_ON_GPU(s.kernels[0].threads = 0, "1 to 1024 threads");
  EXPECT_INVALID_ON_GPU(s.kernels[0].sharedBytes = -1, "shared memory");
  EXPECT_INVALID_ON_GPU(s.kernels[0].inputBox.rows = 257, "no tensor map");
  EXPECT_INVALID_ON_GPU(s.kernels[0].inputBox.bytes = 32, "no tensor map");
  EXPECT_INVALID_ON_GPU(s.kernels[0].inputBox.pitch = 24, "no tensor map");
  EXPECT_INVALID_ON_GPU(s.kernels[0].shardBox.pitch = 32, "found 16");
}

} // namespace
} // namespace diecast::test
