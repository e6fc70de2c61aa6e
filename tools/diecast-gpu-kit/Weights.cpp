// Draws weights, and hands them to a session through a temporary file.

#include "Weights.h"

#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Text.h"

#include <bit>
#include <cmath>
#include <cstdlib>

namespace diecast::kit {
namespace {

struct TemporaryFolder {
  TemporaryFolder() {
    if (!mkdtemp(path.data()))
      throw Error(concat("cannot make ", path, "; set TMPDIR to a folder"));
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "diecast-XXXXXX";
};

} // namespace

std::vector<uint16_t> Random::drawNoise(int64_t count, float mean,
                                        float deviation) {
  constexpr int steps = 1 << 15;
  float step = deviation * std::sqrt(3.0f) / steps;
  std::vector<uint16_t> values(count);
  for (uint16_t &value : values)
    value = std::bit_cast<uint32_t>(mean + step * draw(-steps, steps)) >> 16;
  return values;
}

void loadWeights(Session &session, std::span<const TensorView> tensors) {
  TemporaryFolder folder;
  std::string file = folder.path + "/weights.safetensors";
  session.together([&] { writeSafetensors(tensors, file); });
  session.loadWeights(file);
}

void loadRandomWeights(Session &session, const schedule::Schedule &schedule) {
  Random random;
  std::vector<std::vector<uint16_t>> values;
  std::vector<TensorView> tensors;
  for (const schedule::Parameter &parameter : schedule.parameters) {
    const Encoding &encoding = parameter.storage;
    int64_t count = encoding.getNumElements();
    float deviation = 1 / std::sqrt(float(encoding.getNumColumns()));
    values.push_back(encoding.shape.size() > 1
                         ? random.drawNoise(count, 0, deviation)
                         : random.drawNoise(count, 1, 0.1f));
    tensors.push_back({parameter.names.front(),
                       {DType::BF16},
                       encoding.shape,
                       values.back().data()});
  }
  loadWeights(session, tensors);
}

} // namespace diecast::kit
