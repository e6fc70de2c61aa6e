// Instantiates every microkernel for a target and lists them for the driver.

#ifndef DIECAST_KERNELS_CPU_SIMD_ENGINE_H
#define DIECAST_KERNELS_CPU_SIMD_ENGINE_H

#include "simd/Epilogue.h"
#include "simd/Softmax.h"
#include "simd/Stream.h"
#include "simd/Tile.h"
#include "simd/Transpose.h"

namespace diecast::cpu {
namespace {

/// Calls `visit.operator()<Count>()` for counts from 1 to `Most`.
template <int Most, typename Visit> consteval void forEachCount(Visit visit) {
  if constexpr (Most > 0) {
    forEachCount<Most - 1>(visit);
    visit.template operator()<Most>();
  }
}

template <typename Codec>
void decodeStepsAlong(const Runs &runs, Word *out, StepScales scales) {
  if (scales.hasFactor)
    decodeAlong<Codec, ByStep<Codec, true>>(runs, out, scales);
  else
    decodeAlong<Codec, ByStep<Codec, false>>(runs, out, scales);
}

template <typename Codec>
void decodeStepsAcross(const Runs &runs, Word *out, int64_t stripStride,
                       StepScales scales) {
  if (scales.hasFactor)
    decodeAcross<Codec, ByStep<Codec, true>>(runs, out, stripStride, scales);
  else
    decodeAcross<Codec, ByStep<Codec, false>>(runs, out, stripStride, scales);
}

template <typename Codec, bool WithSteps> consteval Decoder makeDecoder() {
  Decoder decoder{Codec::factor};
  if constexpr (WithSteps) {
    decoder.decodeAlong = decodeStepsAlong<Codec>;
    decoder.decodeAcross = decodeStepsAcross<Codec>;
  } else {
    decoder.decodeAlong = decodeAlong<Codec, Unscaled>;
    decoder.decodeAcross = decodeAcross<Codec, Unscaled>;
  }
  forEachCount<maxStreamRows>([&]<int Rows>() {
    decoder.dot[Rows - 1] = dot<Codec, Rows, WithSteps>;
    if constexpr (Rows <= Codec::tiles.axpyRows)
      decoder.axpy[Rows - 1] = axpy<Codec, Rows>;
  });
  return decoder;
}

template <typename Target, DType Element, DType Compute = DType::F32,
          bool WithSteps = false>
constexpr Decoder decoderFor =
    makeDecoder<Codec<Target, Element, Compute>, WithSteps>();

template <typename Codec, DType Compute>
constexpr Decoder positionDecoderFor{
    Codec::factor, decodeAlong<Codec, ByPosition<Codec, Compute>>,
    decodeAcross<Codec, ByPosition<Codec, Compute>>};

template <typename Target, DType Element>
const Decoder &getCodeDecoder(DType compute, ScaleSharing sharing) {
  if (sharing == ScaleSharing::All)
    return decoderFor<Target, Element>;
  if (sharing == ScaleSharing::Step)
    return decoderFor<Target, Element, DType::F32, true>;
  return *withPlainType(compute, [&]<DType Asked>() {
    // Scaling a pair rounds it.
    constexpr DType type =
        Target::tiles.valuesPerWord == 2 ? DType::F32 : Asked;
    return &positionDecoderFor<Codec<Target, Element, DType::F32>, type>;
  });
}

template <typename Target>
const Decoder &getDecoder(DType element, DType compute, ScaleSharing sharing) {
  if (!isPlainFloat(element))
    return *withCodeType(element, [&]<DType Element>() {
      return &getCodeDecoder<Target, Element>(compute, sharing);
    });
  return *withPlainType(element, [&]<DType Element>() {
    return withPlainType(compute, [&]<DType Asked>() {
      // Words that hold pairs are bf16 whatever is asked.
      constexpr DType type =
          Target::tiles.valuesPerWord == 2 ? DType::BF16 : Asked;
      return &decoderFor < Target, Element,
             Element == type ? DType::F32 : type > ;
    });
  });
}

template <typename Target> consteval Engine makeEngine() {
  Engine engine{.tiles = Target::tiles,
                .getDecoder = getDecoder<Target>,
                .finishRow = finishRow<Target>,
                .widenE8M0 = widenE8M0<Target>,
                .addScaled = addScaled<Target>,
                .transpose = transpose<Target>};
  if constexpr (Target::tiles.valuesPerWord == 1)
    engine.softmaxRow = softmaxRow<Target>;
  forEachCount<tileVectors>([&]<int Vectors>() {
    forEachCount<Target::tiles.tileRows>([&]<int Rows>() {
      engine.multiplyTile[Vectors - 1][Rows - 1] =
          multiplyTile<Target, Rows, Vectors>;
    });
  });
  return engine;
}

template <typename Target> constexpr Engine engineFor = makeEngine<Target>();

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_ENGINE_H
