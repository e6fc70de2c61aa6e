// Tests jobs from files to files, in one process and under mpirun.

#include "Runtime/Mpirun.h"
#include "Runtime/TinyModel.h"

namespace diecast::test {
namespace {

class Jobs : public TinyModelTest {
protected:
  /// The output file of one rank on its own.
  std::string runAlone(const std::string &inputs) {
    runJob(
        model,
        {.weights = job.weights, .inputs = at(inputs), .outputs = at("alone")});
    std::string bytes = readFile(at("alone"));
    std::filesystem::remove(at("alone"));
    return bytes;
  }

  void useFilesPerRank(const std::vector<int64_t> &secondIds) {
    saveIds("in0", makeIds(3));
    saveIds("in1", secondIds);
    job.inputs = at("in{rank}");
    job.outputs = at("out{rank}");
  }

  void expectNoOutput() const {
    EXPECT_THAT(list(), testing::Each(testing::Not(
                            testing::ContainsRegex("^(out|stats|\\.)"))));
  }

  void expectOutputsPerRank() {
    EXPECT_EQ(readFile(at("out0")), runAlone("in0"));
    EXPECT_EQ(readFile(at("out1")), runAlone("in1"));
  }
};

TEST_F(Jobs, WritesStats) {
  job.stats = at("stats");
  job.repeat = 3;
  job.compileMs = 2.5;
  model.schedule.ranks = 2;
  runJob(model, job);
  EXPECT_THAT(readFile(job.stats),
              AllOf(HasSubstr(R"("run_ms": )"), HasSubstr(R"("ranks": 2,)"),
                    HasSubstr(R"("compile_ms": 2.5,)"),
                    HasSubstr(R"("gather": "direct",)"),
                    HasSubstr(R"("all_gathers": 0,)")));
  job.ranks = 1;
  job.gather = GatherMode::Collective;
  runJob(model, job);
  EXPECT_THAT(readFile(job.stats), HasSubstr(R"("all_gathers": 3,)"));
  EXPECT_THAT(list(), ElementsAre("in", "out", "stats", "weights"));
}

TEST_F(Jobs, EachRankCanHaveItsOwnFiles) {
  useFilesPerRank(makeIds(20));
  job.ranks = 2;
  runJob(model, job);
  expectOutputsPerRank();
}

TEST_F(Jobs, AFaultLeavesNoOutput) {
  useFilesPerRank({99});
  job.ranks = 2;
  EXPECT_ERROR(runJob(model, job), "rank 1: model.py:3: index 99");
  job.ranks = 1;
  job.stats = at("no/stats");
  EXPECT_ERROR(runJob(model, job), "its folder does not exist");
  job.inputs = job.weights;
  EXPECT_ERROR(runJob(model, job), "weights: input 'ids' is missing");
  job.inputs = "";
  EXPECT_ERROR(runJob(model, job), "pass --inputs");
  job.repeat = 0;
  EXPECT_ERROR(runJob(model, job), "1 or more repeats");
  expectNoOutput();
}

TEST_F(Jobs, NeverOverwritesWhatItReads) {
  std::filesystem::create_symlink("weights", at("link"));
  job.outputs = at("link");
  EXPECT_ERROR(runJob(model, job), "would overwrite the weights");
  useFilesPerRank({1});
  job.ranks = 2;
  job.outputs = at("in1");
  EXPECT_ERROR(runJob(model, job), "would overwrite the inputs");
  job.outputs = job.stats = at("out");
  EXPECT_ERROR(runJob(model, job), "would overwrite the stats");
  job.stats = job.weights;
  EXPECT_ERROR(runJob(model, job), "the stats to");
}

TEST_F(Jobs, OutputsMayLieBesideTheWeights) {
  model.saveWeights(at("model.safetensors"));
  job.weights = folder;
  job.outputs = at("out.safetensors");
  runJob(model, job);
  runJob(model, job);
  EXPECT_EQ(readFile(job.outputs), runAlone("in"));
  job.outputs = at("model.safetensors");
  EXPECT_ERROR(runJob(model, job), "would overwrite the weights");
}

class MpiJobs : public Jobs {
protected:
  /// Returns the exit status.
  int launch(int processes, GatherMode mode) {
    writeArtifact(model, at("artifact"));
    job.stats = at("stats");
    int status =
        runMpi(processes,
               {DIECAST_TEST_RANK, at("artifact"), job.weights, job.inputs,
                job.outputs, job.stats, concat(job.ranks), concat(int(mode))},
               at("log"));
    log = readFile(at("log"));
    return status;
  }

  void expectSaidOnce(const std::string &text) const {
    EXPECT_THAT(log, HasSubstr(text));
    EXPECT_EQ(log.find(text), log.rfind(text)) << log;
  }

  std::string log;
};

TEST_F(MpiJobs, GiveTheBitsOfOneRank) {
  useFilesPerRank(makeIds(20));
  ASSERT_EQ(launch(2, GatherMode::Auto), 0) << log;
  expectOutputsPerRank();
  EXPECT_THAT(readFile(job.stats), HasSubstr(R"("gather": "direct")"));

  job.inputs = at("in");
  job.outputs = at("out");
  ASSERT_EQ(launch(3, GatherMode::Collective), 0) << log;
  EXPECT_EQ(readFile(job.outputs), runAlone("in"));
  EXPECT_THAT(readFile(job.stats), AllOf(HasSubstr(R"("all_gathers": 3,)"),
                                         HasSubstr(R"("ranks": 3,)")));
}

TEST_F(MpiJobs, WarnOnceOfAllRanksLosses) {
  for (const char *name : {"bias", "gain"}) {
    Parameter &parameter =
        *std::ranges::find(model.schedule.parameters,
                           std::vector<std::string>{name}, &Parameter::names);
    parameter.storage.format = parameter.gather.format = {DType::F16};
    model.weights[name].front() = model.weights[name].back() = 1e6;
  }
  model.saveWeights(job.weights);
  ASSERT_EQ(launch(2, GatherMode::Direct), 0) << log;
  expectSaidOnce("warning: encoding 'bias' as fp16 clipped 2 values");
  expectSaidOnce("warning: encoding 'gain' as fp16 clipped 1 value");
}

TEST_F(MpiJobs, AFaultBetweenGathersEndsEveryRank) {
  useFilesPerRank({99});
  EXPECT_EQ(launch(2, GatherMode::Collective), 1);
  expectSaidOnce("rank 1: model.py:3: index 99");
  expectNoOutput();
}

TEST_F(MpiJobs, AMissingFileOnOneRankEndsEveryRank) {
  useFilesPerRank({1});
  EXPECT_EQ(launch(3, GatherMode::Direct), 1);
  expectSaidOnce("rank 2: cannot read");
  expectNoOutput();
}

TEST_F(MpiJobs, GatherByCollectiveWhenSharedMemoryIsShort) {
  // A folder with no free space, where nothing is then written.
  const char *variable = "OMPI_MCA_osc_sm_backing_directory";
  setenv(variable, "/proc", /*overwrite=*/1);
  EXPECT_EQ(launch(2, GatherMode::Direct), 1);
  expectSaidOnce("bytes free in /proc, found 0; use --gather collective");
  int status = launch(2, GatherMode::Auto);
  unsetenv(variable);
  ASSERT_EQ(status, 0) << log;
  EXPECT_THAT(readFile(job.stats), HasSubstr(R"("gather": "collective")"));
}

TEST_F(MpiJobs, RanksMustAgreeWithTheLauncher) {
  job.ranks = 3;
  EXPECT_EQ(launch(2, GatherMode::Auto), 1);
  expectSaidOnce("--ranks is 3, but mpirun started 2");
}

} // namespace
} // namespace diecast::test
