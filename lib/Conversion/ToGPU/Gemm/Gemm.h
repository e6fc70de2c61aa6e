// What a GEMM kernel computes, and the tiles that it does so in.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_GEMM_H
#define DIECAST_CONVERSION_TOGPU_GEMM_GEMM_H

#include "ToGPU/Emit/SharedTile.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Dialect/Analysis/Epilogues.h"
#include "diecast/Numerics/MatrixScales.h"

namespace diecast::emit {

using gpuabi::Engine;
using gpuabi::GemmTile;

/// The products round(output, input * weight * scale + bias) of one input, in
/// the terms of `diecast.merged_gemm`, or a batch of plain products. Each has a
/// result, unless an epilogue makes one of them all.
///
/// Its kernels take these buffers: the input, the weight unless it is a
/// parameter, the routes for a stack, the biases, the epilogue's operands; then
/// the results and the partial sums. Their sizes are m, the first product's n,
/// k, the number of splits of k, and then the first row of the layer of each
/// window that is in one.
struct Gemm {
  struct Window : WeightWindow {
    Encoding encoding;
    WeightMatrix matrix;

    /// Whether the launch gives the first row of the window's layer, so that
    /// all layers of a stack share a kernel.
    bool isInLayer() const { return matrix.scales->hasLayers(); }
    /// Where the window starts in its layer, or else in the matrix.
    int64_t getRowInLayer() const {
      return firstRow % matrix.scales->layerRows;
    }
  };

  struct Product {
    /// Dynamic only without a parameter.
    int64_t n = 0;
    std::optional<Window> parameter;
    /// Null without a bias.
    mlir::Type biasType;
  };

  /// Several only as `MergedGemmOp::canMerge` allows.
  llvm::SmallVector<Product, 1> products;
  int64_t k = 0;
  int64_t axis = 1;
  /// The input's dtype.
  DType compute = DType::F32;
  DType output = DType::F32;
  /// The type of the values that the epilogue, if any, is given.
  mlir::Type resultType;
  std::optional<Epilogue> epilogue;

  /// How many products each block computes. An epilogue needs the sums of all
  /// its products in one place, so they divide a tile's features evenly.
  int64_t countParts() const { return epilogue ? std::ssize(products) : 1; }
  /// The products that blocks choose from: one for each result.
  llvm::ArrayRef<Product> getAlternatives() const {
    return llvm::ArrayRef(products).drop_back(countParts() - 1);
  }

  bool hasParameters() const { return products[0].parameter.has_value(); }
  /// The first parameter's encoding. The others agree in their format and
  /// columns, and in how scales vary along the contraction.
  const Encoding &getEncoding() const {
    return products[0].parameter->encoding;
  }
  bool hasExperts() const {
    return hasParameters() && products[0].parameter->isStack;
  }
  /// Whether scales multiply the weights as they are widened, and not the sums.
  bool scalesVary() const { return getScales().variesAlong(axis); }
  bool hasScalePerPosition() const { return getScales().isPerPosition(axis); }
  MatrixScales getScales() const {
    return hasParameters() ? *products[0].parameter->matrix.scales
                           : MatrixScales();
  }
  DType getWeightType() const {
    return hasParameters() ? getEncoding().format.element : compute;
  }
};

/// A tile, fitted to a GEMM's dtypes and a chip's shared memory.
struct Tiling {
  Tiling(const Gemm &gemm, const GemmTile &tile, const gpuabi::Target &chip);

  /// A stage holds the input's tile, and then a weight's for each part.
  int64_t getStageBytes() const {
    return input.getSize() + parts * weight.getSize();
  }
  /// The features that a tile has of each of its products.
  int64_t countPartFeatures() const { return tile.features / parts; }
  /// How many fragments each warp has. A fragment is an MMA's 16 features.
  int64_t countFragments() const { return tile.features / tile.warps / 16; }
  int64_t countThreads() const;
  /// In floats, between rows of the sums that the epilogue keeps in shared
  /// memory. The padding spreads the lanes that write them over all banks.
  int64_t getSumPitch() const { return tile.features + 4; }

  const GemmTile &tile;
  const gpuabi::Target &chip;
  /// What multiplies; null for Engine::Fma.
  const gpuabi::MatrixInstruction *instruction;
  int64_t parts;
  /// The positions of the contraction in a K tile.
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
std::vector<Tiling> chooseTilings(const Gemm &gemm, const gpuabi::Target &chip);

/// The most tiles that `rows` rows can take, however experts divide them.
Int countRowTiles(const Gemm &gemm, const Tiling &tiling, Int rows);

/// The tiles across all results, of which the first is `n` wide.
Int countFeatureTiles(const Gemm &gemm, const Tiling &tiling, Int n);

/// Into how many parts to split k, when the result has `tiles` tiles. It
/// depends on shapes alone, and so does the order of each sum.
Int countSplits(const Tiling &tiling, Int tiles, Int k);

/// Fills the body of a kernel in which all warps both copy and multiply.
void emitPipelinedGemm(Kernel &kernel, const Gemm &gemm, const Tiling &tiling);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_GEMM_H
