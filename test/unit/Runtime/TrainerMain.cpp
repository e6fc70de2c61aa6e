// The program that tests give to mpirun to train, well or with bad later ranks.

#include "Runtime/Trainee.h"
#include "diecast/Support/Text.h"

#include <dlfcn.h>
#include <unistd.h>

#include <iostream>

using namespace diecast;
using namespace diecast::test;

/// As mpi4py does, with the library loaded privately.
template <typename... Arguments>
static void callMpi(const char *symbol, Arguments... arguments) {
  void *function = dlsym(dlopen("libmpi.so.40", RTLD_NOW), symbol);
  reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

/// Returns the exit status.
static int execute(const std::string &folder, const std::string &scene,
                   SessionOptions options, bool isOdd) {
  auto oddOne = [&](const char *name) { return isOdd && scene == name; };
  Trainee model = makeMixedTrainee();
  // Neither of these is a difference.
  model.schedule.ranks += isOdd;
  model.schedule.kernels[0].failures.resize(1 + isOdd);
  if (oddOne("model"))
    model.schedule.parameters[0].names = {"other"};
  if (oddOne("policy"))
    model.schedule.parameters[0].gather.format = {DType::F16};
  if (oddOne("kernels"))
    model.library += '\0';
  if (oddOne("mode"))
    options.gather = GatherMode::Direct;

  std::string weights = folder + "/w";
  auto trainer = std::make_unique<Trainer>(model, options, weights);
  if (scene == "sessions") {
    // As garbage collectors would: each rank ends them at a time of its own.
    for (int i = 0; i < 3; ++i) {
      if (isOdd)
        trainer.reset();
      auto next = std::make_unique<Trainer>(model, options, weights);
      next->train();
      trainer = std::move(next);
    }
    trainer = std::make_unique<Trainer>(model, options, weights);
  }
  trainer->setGradients({}, oddOne("fails") + 2 * oddOne("dies") +
                                3 * oddOne("hangs in a run"));
  if (oddOne("leaves"))
    return 0;
  if (oddOne("exits"))
    std::exit(0);
  if (oddOne("gives up"))
    return 1;
  if (oddOne("hangs") || scene == "gives up")
    pause();
  if (oddOne("strays"))
    trainer->setGradients();
  trainer->session.run();
  int64_t rank = trainer->session.getLocalRanks().front();
  writeFile(concat(folder, "/result", rank), trainer->train().front());
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 5)
    return 2;
  bool ownsMpi = std::string(argv[4]).starts_with("host");
  constexpr int funneled = 1, serialized = 2;
  int wanted = argv[4] == std::string("host") ? serialized : funneled,
      given = 0;
  if (ownsMpi)
    callMpi<int *, char ***>("MPI_Init_thread", nullptr, nullptr, wanted,
                             &given);
  int status = 1;
  try {
    status = execute(argv[1], argv[2],
                     {.gather = GatherMode(std::stoi(argv[3])), .threads = 1},
                     /*isOdd=*/!isFirstRank());
  } catch (const PeerError &) {
    status = 1;
  } catch (const std::exception &error) {
    std::cerr << concat(error.what(), "\n");
  }
  if (ownsMpi)
    callMpi("MPI_Finalize");
  return status;
}
