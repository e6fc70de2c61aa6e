// The program that tests give to mpirun: a job with no compiler linked in.

#include "diecast/Runtime/Job.h"

#include <iostream>

using namespace diecast;

int main(int argc, char **argv) try {
  if (argc != 8)
    throw Error("expected artifact, weights, inputs, outputs, stats, ranks and "
                "gather mode");
  runJob(readArtifact(argv[1]), {.weights = argv[2],
                                 .inputs = argv[3],
                                 .outputs = argv[4],
                                 .stats = argv[5],
                                 .ranks = std::stoi(argv[6]),
                                 .gather = GatherMode(std::stoi(argv[7])),
                                 .repeat = 2});
  return 0;
} catch (const PeerError &) {
  return 1;
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
