// Multiplies with cuBLAS, by resident bf16 weights or by fp8 ones cast first.

#include "Baseline.h"

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int threadsPerBlock = 256, valuesPerThread = 8;
/// Brings weights of about 1 / sqrt(8192) into the range of e4m3.
constexpr float scale = 1.0f / 8192;

struct alignas(8) Codes {
  __nv_fp8x2_e4m3 pairs[valuesPerThread / 2];
};
struct alignas(16) Values {
  __nv_bfloat162 pairs[valuesPerThread / 2];
};

__global__ void encode(const Values *values, Codes *codes) {
  int i = blockIdx.x * threadsPerBlock + threadIdx.x;
  for (int j = 0; j < valuesPerThread / 2; ++j) {
    float2 pair = __bfloat1622float2(values[i].pairs[j]);
    codes[i].pairs[j] =
        __nv_fp8x2_e4m3(make_float2(pair.x / scale, pair.y / scale));
  }
}

template <bool IsTransposed>
__global__ void decode(const Codes *__restrict__ codes,
                       const float *__restrict__ scales,
                       Values *__restrict__ values, int size) {
  int i = blockIdx.x * threadsPerBlock + threadIdx.x;
  int row = i * valuesPerThread / size, column = i * valuesPerThread % size;
  Codes from = codes[i];
  Values to;
  for (int j = 0; j < valuesPerThread / 2; ++j) {
    float2 pair = static_cast<float2>(from.pairs[j]);
    float2 factor =
        IsTransposed ? make_float2(scales[row], scales[row])
                     : reinterpret_cast<const float2 *>(scales)[column / 2 + j];
    to.pairs[j] = __floats2bfloat162_rn(pair.x * factor.x, pair.y * factor.y);
  }
  values[i] = to;
}

void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(error));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(cublasGetStatusString(status));
}

template <typename T>
using Memory = std::unique_ptr<T, cudaError_t (*)(void *)>;

template <typename T>
Memory<T> allocate(size_t count, const void *contents = nullptr) {
  T *address = nullptr;
  check(cudaMalloc(&address, count * sizeof(T)));
  Memory<T> memory(address, cudaFree);
  if (contents)
    check(cudaMemcpy(address, contents, count * sizeof(T),
                     cudaMemcpyHostToDevice));
  return memory;
}

class Runner {
public:
  explicit Runner(const BaselineChain &chain)
      : chain(chain), threads(chain.size * chain.size / valuesPerThread),
        scales(allocate<float>(chain.size,
                               std::vector<float>(chain.size, scale).data())) {
    if (threads % threadsPerBlock)
      throw std::runtime_error("expected a size that is a multiple of 64");
    for (int i = 0; i < 3; ++i)
      activations.push_back(
          allocate<uint16_t>(size_t(chain.rows) * chain.size, chain.input));
    for (int i = 0; i < (chain.casts ? 1 : chain.weights); ++i)
      wide.push_back(allocate<Values>(threads, chain.weight));
    for (int i = 0; chain.casts && i < chain.weights; ++i) {
      narrow.push_back(allocate<Codes>(threads));
      encode<<<threads / threadsPerBlock, threadsPerBlock>>>(wide[0].get(),
                                                             narrow[i].get());
    }
    check(cublasCreate(&handle));
  }

  ~Runner() { cublasDestroy(handle); }

  void run() {
    const uint16_t *input = activations[2].get();
    for (int i = 0; i < chain.gemms; ++i) {
      uint16_t *output = activations[i % 2].get();
      multiply(input, getWeight(i % chain.weights), output);
      input = output;
    }
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
  }

  const uint16_t *read() {
    result.resize(size_t(chain.rows) * chain.size);
    check(cudaMemcpy(result.data(), activations[(chain.gemms - 1) % 2].get(),
                     result.size() * sizeof(uint16_t), cudaMemcpyDeviceToHost));
    return result.data();
  }

private:
  const Values *getWeight(int i) {
    if (!chain.casts)
      return wide[i].get();
    auto *kernel = chain.isTransposed ? decode<true> : decode<false>;
    kernel<<<threads / threadsPerBlock, threadsPerBlock>>>(
        narrow[i].get(), scales.get(), wide[0].get(), chain.size);
    return wide[0].get();
  }

  /// cuBLAS is column-major, so the weight is its first operand.
  void multiply(const void *input, const void *weight, void *output) {
    const float one = 1, zero = 0;
    int size = chain.size;
    check(cublasGemmEx(handle, chain.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                       CUBLAS_OP_N, size, chain.rows, size, &one, weight,
                       CUDA_R_16BF, size, input, CUDA_R_16BF, size, &zero,
                       output, CUDA_R_16BF, size, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
  }

  BaselineChain chain;
  int threads;
  Memory<float> scales;
  /// Two that the layers write in turn, and the input.
  std::vector<Memory<uint16_t>> activations;
  std::vector<Memory<Values>> wide;
  std::vector<Memory<Codes>> narrow;
  std::vector<uint16_t> result;
  cublasHandle_t handle = nullptr;
};

/// Not destroyed at exit, when CUDA may be gone already.
Runner *runner = nullptr;

template <typename Work> const char *catchErrors(Work work) {
  static std::string text;
  try {
    work();
    return nullptr;
  } catch (const std::exception &error) {
    text = error.what();
    return text.c_str();
  }
}

} // namespace

const char *prepareBaseline(const BaselineChain *chain) {
  return catchErrors([&] {
    delete runner;
    runner = nullptr;
    runner = new Runner(*chain);
  });
}

const char *runBaseline() {
  return catchErrors([] { runner->run(); });
}

const char *readBaseline(const uint16_t **result) {
  return catchErrors([&] { *result = runner->read(); });
}
