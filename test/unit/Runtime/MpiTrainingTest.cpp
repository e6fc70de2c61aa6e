// Tests training under mpirun, and how a job ends when a rank goes wrong.

#include "Runtime/Mpirun.h"
#include "Runtime/Trainee.h"

namespace diecast::test {
namespace {

class MpiTraining : public FolderTest {
protected:
  /// TrainerMain.cpp has the scenes.
  int launch(const char *scene, int processes = 2,
             GatherMode mode = GatherMode::Collective) {
    model.saveWeights(at("w"));
    int status =
        runMpi(processes,
               {"env", "DIECAST_TIMEOUT=" + timeout, DIECAST_TEST_TRAINER,
                folder, scene, std::to_string(int(mode)), initialiser},
               at("log"), transport);
    log = readFile(at("log"));
    return status;
  }

  void expectTheBitsOfOneProcess(const char *scene, int ranks,
                                 GatherMode mode) {
    ASSERT_EQ(launch(scene, ranks, mode), 0) << log;
    EXPECT_EQ(log, "");
    std::vector<std::string> expected =
        Trainer(model, {.ranks = ranks, .threads = 1}, at("w")).train();
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_TRUE(readFile(at(concat("result", rank))) == expected[rank])
          << "rank " << rank << " of " << ranks;
  }

  void expectEnd(const char *scene, const std::string &message) {
    EXPECT_NE(launch(scene), 0) << scene;
    EXPECT_THAT(log, HasSubstr(message)) << scene;
    // Each rank that runs out of time speaks for itself.
    if (!message.starts_with("timed out"))
      EXPECT_EQ(log.find(message), log.rfind(message)) << log;
    EXPECT_THAT(list(), ElementsAre("log", "w"));
  }

  Trainee model = makeMixedTrainee();
  std::string timeout = "100";
  const char *initialiser = "diecast";
  const char *transport = "vader";
  std::string log;
};

TEST_F(MpiTraining, GivesTheBitsOfOneProcess) {
  expectTheBitsOfOneProcess("trains", 2, GatherMode::Direct);
  expectTheBitsOfOneProcess("trains", 4, GatherMode::Collective);
  transport = "tcp";
  expectTheBitsOfOneProcess("trains", 3, GatherMode::Collective);
}

TEST_F(MpiTraining, SessionsComeAndGoInAHostThatOwnsMpi) {
  initialiser = "host";
  expectTheBitsOfOneProcess("sessions", 2, GatherMode::Direct);
}

TEST_F(MpiTraining, AHostMustLetAnyThreadCallMpi) {
  initialiser = "host-with-one-thread";
  EXPECT_NE(launch("trains", 1), 0);
  EXPECT_THAT(log, HasSubstr("SERIALIZED or more, found MPI_THREAD_FUNNELED"));
}

TEST_F(MpiTraining, RanksThatDifferStopBeforeLoading) {
  expectEnd("model", "ranks 0 and 1 differ in their model");
  expectEnd("policy", "ranks 0 and 1 differ in their policy");
  expectEnd("kernels", "differ in their compiled model or policy");
  expectEnd("mode", "give every rank the same --gather");
}

TEST_F(MpiTraining, AFaultWithReductionsInFlightEndsEveryRank) {
  expectEnd("fails", "rank 1: it was fated to fail");
  expectEnd("dies", "signal 9");
}

TEST_F(MpiTraining, ARankThatStopsEarlyTellsTheOthers) {
  expectEnd("leaves", "rank 1 has left the job");
  expectEnd("exits", "rank 1 has left the job");
  expectEnd("strays", "rank 0 runs the model while rank 1 makes another call");
}

TEST_F(MpiTraining, ARankThatHasFailedDoesNotWaitLongForABusyOne) {
  expectEnd("gives up", "has failed, and ends the job after waiting 10 s");
}

TEST_F(MpiTraining, ARankThatHangsIsGivenUp) {
  // A busy machine may run out of this time at an earlier wait.
  timeout = "2";
  expectEnd("hangs in a run", "timed out after 2 s");
  initialiser = "host";
  expectEnd("hangs", "timed out after 2 s");
}

} // namespace
} // namespace diecast::test
