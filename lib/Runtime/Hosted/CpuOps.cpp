// The ops on an encoded weight, on the CPU.

#include "CpuProduct.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Runtime/WeightOp.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <cfloat>

namespace diecast {
namespace {

using enum OpShape::Kind;

/// Calls `work` with stretches that cover `count` items, of `size` values each.
template <typename Work>
void shareOut(int64_t count, int64_t size, int64_t threads, const Work &work) {
  constexpr double grain = 1 << 15;
  ThreadPool pool = getHostedPool(threads);
  int64_t parts = std::min(pool.countParts(double(count) * size, grain), count);
  pool.run(parts, [&](int64_t part) {
    Share share(count, part, parts);
    work(share.begin, share.end - share.begin);
  });
}

template <typename Byte = std::byte, typename Void>
Byte *skip(Void *data, DType type, int64_t elements) {
  return static_cast<Byte *>(data) + countBytes(type, elements);
}

void checkIndices(const WeightOp::Operands &operands, int64_t count,
                  const char *what) {
  for (int64_t index : std::span(operands.indices, operands.rows))
    if (index < 0 || index >= count)
      throw Error(concat("expected ", what, " from 0 to ", count - 1,
                         ", found ", index));
}

class Encoder final : public WeightOp {
public:
  explicit Encoder(OpShape shape) : WeightOp(std::move(shape)) {}

private:
  Losses compute(const Operands &operands) const override {
    const Encoding &weight = shape.weight;
    RowEncoder::Source source{
        [&](int64_t first, std::span<float> values, Format format) {
          return loadForEncoding(
              shape.input,
              skip<const std::byte>(operands.input, shape.input, first), format,
              values);
        }};
    auto forEachStretch = [&](const auto &work) {
      shareOut(weight.getNumElements(), 1, operands.threads, work);
    };

    RowEncoder encoder({weight});
    std::span<float> maxima = encoder.getMaxima(0);
    if (operands.maxima)
      std::copy_n(operands.maxima, maxima.size(), maxima.begin());
    else if (!maxima.empty())
      forEachStretch([&](int64_t first, int64_t count) {
        encoder.measure(0, source, first, count);
      });
    for (float largest : maxima)
      if (!(largest >= 0 && largest <= FLT_MAX))
        throw Error(concat("expected finite magnitudes as maxima, found ",
                           std::to_string(largest)));
    if (shape.kind == Measure) {
      std::ranges::copy(maxima, static_cast<float *>(operands.result));
      return {};
    }

    encoder.makeScales(0);
    forEachStretch([&](int64_t first, int64_t count) {
      encoder.encode(source, first, count,
                     skip(operands.codes, weight.format.element, first));
    });
    if (weight.format.isScaled())
      encoder.storePlane(
          scalePlane,
          weight.getPlane(scalePlane).getEntries(0, std::ssize(maxima)),
          static_cast<std::byte *>(operands.scales));
    return encoder.takeLosses().front();
  }
};

class Decoder final : public WeightOp {
public:
  explicit Decoder(OpShape shape) : WeightOp(std::move(shape)) {}

private:
  /// Writes `count` values from position `from` at position `to` of the result.
  void decode(const Operands &operands, int64_t from, int64_t to,
              int64_t count) const {
    // NOLINTNEXTLINE(*-member-init): it is written first.
    std::array<float, 4096> chunk;
    for (int64_t at = 0; at < count; at += std::ssize(chunk)) {
      std::byte *result = skip(operands.result, shape.result, to + at);
      bool isDirect = shape.result == DType::F32;
      std::span values(isDirect ? reinterpret_cast<float *>(result)
                                : chunk.data(),
                       std::min(count - at, std::ssize(chunk)));
      decodeStored(shape.weight, from + at,
                   skip(operands.codes, shape.weight.format.element, from + at),
                   operands.scales, values);
      if (!isDirect)
        storeFloats(values, shape.result, result);
    }
  }

  Losses compute(const Operands &operands) const override {
    if (shape.kind == Decode) {
      shareOut(shape.weight.getNumElements(), 1, operands.threads,
               [&](int64_t first, int64_t count) {
                 decode(operands, first, first, count);
               });
      return {};
    }
    checkIndices(operands, shape.weight.getNumRows(), "an index");
    shareOut(operands.rows, window.n, operands.threads,
             [&](int64_t first, int64_t count) {
               for (int64_t row = first; row < first + count; ++row)
                 decode(operands, operands.indices[row] * window.n,
                        row * window.n, window.n);
             });
    return {};
  }
};

class Product final : public WeightOp {
public:
  explicit Product(OpShape given)
      : WeightOp(std::move(given)),
        gemm{.n = window.n,
             .k = window.k,
             .weight = {.rowsPerShard = window.getNumRows(),
                        .columns = window.getNumColumns(),
                        .element = shape.weight.format.element,
                        .scales =
                            *MatrixScales::get(shape.weight, window.isStack)},
             .contractionAxis = shape.axis,
             .compute = shape.compute,
             .output = shape.output,
             .inputType = shape.input,
             .biasType = shape.bias.value_or(DType::F32),
             .resultType = shape.result} {}

private:
  Losses compute(const Operands &operands) const override {
    ChosenExperts experts;
    if (window.isStack) {
      int64_t count = shape.weight.getNumRows();
      checkIndices(operands, count, "an expert's number");
      experts = {operands.indices, count, count};
    }
    cpu::Gemm sized = gemm;
    sized.m = operands.rows;
    cpu::Shard shard{operands.codes, operands.scales};
    multiplyOnCpu(sized,
                  {operands.input, &shard, operands.bias, operands.result},
                  operands.threads, experts);
    return {};
  }

  cpu::Gemm gemm;
};

} // namespace

std::unique_ptr<WeightOp> WeightOp::createOnCpu(OpShape shape) {
  if (shape.isProduct())
    return std::make_unique<Product>(std::move(shape));
  if (shape.kind == Measure || shape.kind == Encode)
    return std::make_unique<Encoder>(std::move(shape));
  return std::make_unique<Decoder>(std::move(shape));
}

} // namespace diecast
