// What the output of diecast-lower-to-host and libDiecastHostRuntime agree on.
//
// Every argument and field is an int64_t, and so is an address. The calls then
// mean the same under each of upstream's conventions for passing memrefs.

#ifndef DIECAST_ARTIFACT_HOSTABI_H
#define DIECAST_ARTIFACT_HOSTABI_H

#include <cstdint>

namespace diecast::hostabi {

/// The library refuses a request of another version.
constexpr int64_t currentVersion = 1;

/// One rank's rows of a weight. A request is followed by one for each rank.
struct Shard {
  int64_t data = 0;
  int64_t scales = 0;
  int64_t dataBytes = 0;
};

/// A product on the CPU, in the terms of cpu::Gemm. The types are DTypes.
struct Product {
  int64_t version = currentVersion;
  int64_t numShards = 0;
  int64_t m = 0, n = 0, k = 0;
  int64_t axis = 0, firstRow = 0, firstColumn = 0;
  int64_t compute = 0, output = 0;
  int64_t inputType = 0, biasType = 0, resultType = 0;
  /// The weight's matrix, or each expert's, and its MatrixScales.
  int64_t element = 0, rowsPerShard = 0, columns = 0;
  int64_t scaleBytes = 0, scaleRows = 0, scaleColumns = 0;
  int64_t scalesPerExpert = 0, layerRows = 0;
  /// The second is 0 unless the weight is a stack.
  int64_t numExperts = 0, expertsPerShard = 0;
  int64_t input = 0, bias = 0, experts = 0, result = 0;
};

/// Asks for those arguments of a GPU kernel that GpuABI.h lists as tables.
struct Launch {
  int64_t version = currentVersion;
  int64_t numShards = 0;
  /// Each is a schedule::Box, or zeros.
  int64_t inputBox[3] = {}, shardBox[3] = {};
  int64_t input = 0, inputBytes = 0;
  /// The library writes these.
  int64_t shards = 0, maps = 0, status = 0;
};

} // namespace diecast::hostabi

// These end the process with a message if they fail, as `cf.assert` does.
extern "C" {

/// Runs a hostabi::Product. Returns 0, and does nothing, if an expert's number
/// is outside the stack.
int64_t diecastHostMultiply(int64_t product);

/// Completes a hostabi::Launch, for this thread's next kernel.
void diecastHostPrepareLaunch(int64_t launch);

/// GPU memory that is this thread's until it asks for `slot` again.
int64_t diecastHostGetScratch(int64_t slot, int64_t bytes);

/// `data` itself, unless a kernel cannot read it where it lies, as it cannot a
/// constant in the host's memory. Then it is a copy in that slot of scratch.
int64_t diecastHostGetReadable(int64_t slot, int64_t data, int64_t bytes);

/// Waits for the GPU. Returns 0 if one of this thread's kernels has failed
/// since the last call.
int64_t diecastHostCheckLaunches();

/// The copy on the GPU of a constant, which the first call makes. `owner` is an
/// address that stands for the compiled module.
int64_t diecastHostGetConstant(int64_t owner, int64_t data, int64_t bytes);

/// Frees those copies, when their module is unloaded.
void diecastHostFreeConstants(int64_t owner);
}

#endif // DIECAST_ARTIFACT_HOSTABI_H
