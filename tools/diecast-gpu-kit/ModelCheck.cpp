// Compares a language model's logits with those that the CPU gave.

#include "Commands.h"
#include "Weights.h"
#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Text.h"

#include <cmath>
#include <iostream>

namespace diecast::kit {

/// Rank r reads sequence r modulo their number.
constexpr int64_t numSequences = 4, numTokens = 13, leastVocabulary = 256;

static void run(Session &session, const schedule::Schedule &schedule) {
  loadRandomWeights(session, schedule);
  Random random;
  std::vector<int64_t> tokens(numSequences * numTokens);
  for (int64_t &token : tokens)
    token = random.draw(0, leastVocabulary - 1);
  std::vector<std::vector<TensorView>> inputs;
  for (int64_t rank : session.getLocalRanks())
    inputs.push_back({{"input_ids",
                       {DType::I64},
                       {1, numTokens},
                       &tokens[rank % numSequences * numTokens]}});
  session.setInputs(inputs);
  session.run();
}

void recordModel(const Artifact &artifact, const Path &logits) {
  Session session(artifact, {.ranks = numSequences});
  run(session, artifact.schedule);
  std::vector<TensorView> outputs;
  for (int64_t rank : session.getLocalRanks()) {
    outputs.push_back(session.getOutputs(rank).at(0));
    outputs.back().name = concat("sequence", rank);
  }
  writeSafetensors(outputs, logits);
}

static std::vector<float> readLogits(const Path &file, int64_t rank,
                                     const TensorView &like) {
  FileTensor tensor = openSafetensors(file).at(rank % numSequences);
  if (tensor.dtype != "F32" || like.element.type != DType::F32 ||
      tensor.shape != like.shape)
    throw Error(concat("expected ", tensor.describe(),
                       " to be fp32 logits of this model"));
  std::vector<float> values(like.getNumElements());
  tensor.read(0, values.size(), values.data());
  return values;
}

/// The relative L2 distance.
static double measureError(const float *found,
                           const std::vector<float> &exact) {
  double difference = 0, size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    difference += std::pow(double(found[i]) - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(difference / size);
}

void checkModel(const Artifact &artifact, const SessionOptions &options,
                const Path &exactFile, const Path &peerFile) {
  Session session(artifact, options);
  run(session, artifact.schedule);
  session.together([&] {
    for (int64_t rank : session.getLocalRanks()) {
      TensorView output = session.getOutputs(rank).at(0);
      std::vector<float> exact = readLogits(exactFile, rank, output);
      std::vector<float> peer = readLogits(peerFile, rank, output);
      double limit = std::max(1e-4, 1.5 * measureError(peer.data(), exact));
      double error =
          measureError(static_cast<const float *>(output.data), exact);
      if (!(error <= limit))
        throw Error(concat("expected an error of at most ", limit, " on rank ",
                           rank, ", found ", error));
      std::cout << concat("rank ", rank, ": error ", error, ", limit ", limit,
                          "\n");
    }
  });
}

} // namespace diecast::kit
