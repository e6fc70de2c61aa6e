// What a GEMM kernel computes, and the tiles that it does so in.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_H
#define DIECAST_CONVERSION_TOGPU_GEMM_H

#include "Conversion/ToGPU/SharedTile.h"
#include "Conversion/ToGPU/Tiles.h"
#include "Numerics/MatrixScales.h"
#include "diecast/Artifact/GpuABI.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast::emit {

/// result = activation(round(output, input * weight * scale + bias)), in the
/// terms of `diecast.fused_gemm`, or a batch of plain products.
///
/// Its kernels take these buffers: the input, the weight unless it is a
/// parameter, the routes for a stack, the bias, the activation's other
/// operands; then the result and the partial sums. Their sizes are m, n, k and
/// the number of splits of k.
struct Gemm {
  struct Window {
    Encoding encoding;
    int64_t firstRow = 0;
    int64_t firstColumn = 0;
    /// Whether it is on the matrix of each row's own expert.
    bool isStack = false;
  };

  /// Dynamic only without a parameter.
  int64_t n = 0;
  int64_t k = 0;
  int64_t axis = 1;
  /// The input's dtype.
  DType compute = DType::F32;
  DType output = DType::F32;
  /// Of the values that the activation, if any, is given.
  mlir::Type resultType;
  std::optional<Window> parameter;
  /// Null without a bias.
  mlir::Type biasType;
  /// Null, or an elementwise op whose input `productOperand` is the product.
  mlir::linalg::GenericOp activation;
  unsigned productOperand = 0;

  bool hasExperts() const { return parameter && parameter->isStack; }
  /// Whether scales multiply the weights as they are widened, and not the sums.
  bool scalesVary() const { return getScales().variesAlong(axis); }
  bool hasScalePerPosition() const { return getScales().isPerPosition(axis); }
  MatrixScales getScales() const {
    return parameter
               ? *MatrixScales::get(parameter->encoding, parameter->isStack)
               : MatrixScales();
  }
  DType getWeightType() const {
    return parameter ? parameter->encoding.format.element : compute;
  }
};

/// A tile, fitted to a GEMM's dtypes and a chip's shared memory.
struct Tiling {
  Tiling(const Gemm &gemm, const Tile &tile, const gpuabi::Target &chip);

  /// A stage holds the input's tile, and then the weight's.
  int64_t getStageBytes() const { return input.getSize() + weight.getSize(); }
  /// The 16 features of an MMA that each warp has.
  int64_t countFragments() const { return tile.features / tile.warps / 16; }
  int64_t countThreads() const;
  /// In floats, between rows of the sums that the epilogue keeps in shared
  /// memory. The padding spreads the lanes that write them over all banks.
  int64_t getSumPitch() const { return tile.features + 4; }

  Tile tile;
  gpuabi::Target chip;
  int64_t depth;
  /// How many positions of a stage one load of scales serves, if those vary.
  int64_t scaleDepth;
  SharedTile input;
  SharedTile weight;
  int64_t stages = 0;
  int64_t residentBlocks;
  /// What the stages, and after them the epilogue, use.
  int64_t workBytes = 0;
};

/// The tilings that a GEMM needs for all row counts, the fewest rows first.
llvm::SmallVector<Tiling> chooseTilings(const Gemm &gemm, int capability);

/// The most tiles that `rows` rows can take, however experts divide them.
Int countRowTiles(const Gemm &gemm, const Tiling &tiling, Int rows);

/// Into how many parts to split k, when the result has `tiles` tiles. It
/// depends on shapes alone, and so does the order of each sum.
Int countSplits(const Tiling &tiling, Int tiles, Int k);

/// Each fills the body of a kernel. In the first, all warps copy and multiply;
/// in the second, for wgmma, a warpgroup of its own copies.
void emitPipelinedGemm(Kernel &kernel, const Gemm &gemm, const Tiling &tiling);
void emitSpecialisedGemm(Kernel &kernel, const Gemm &gemm,
                         const Tiling &tiling);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_H
