// Launches a GEMM, with the kernel and the grid that its row count picks.

#include "ToGPU/Gemm/Launch.h"

#include "diecast/Support/Text.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;

namespace diecast::emit {

static Attribute getGemmKernel(StepBuilder &e, const Gemm &gemm,
                               const Tiling &tiling, const std::string &key) {
  auto emit = [&](Kernel &body) {
    body.setResidentBlocks(tiling.residentBlocks);
    if (tiling.tile.engine == Engine::Warpgroup)
      e.target.emitWarpgroupGemm(body, gemm, tiling);
    else
      emitPipelinedGemm(body, gemm, tiling);
  };
  std::string kind = concat(gemm.hasExperts()      ? "experts"
                            : gemm.hasParameters() ? "gemm"
                                                   : "matmul",
                            tiling.tile.rows, "_");
  return e.getKernel(kind, key, tiling.countThreads(), emit);
}

ValueRange launchGemm(StepBuilder &e, const Gemm &gemm,
                      const GemmOperands &operands, const std::string &key) {
  Value input = operands.inputs[0];
  int64_t last = cast<ShapedType>(input.getType()).getRank() - 1;
  Int batch = e.multiplyExtents(input, 0, operands.batchRank);
  Int m = e.multiplyExtents(input, operands.batchRank, last);
  Int n = operands.n;
  Int k = e.getExtent(input, last);
  if (Int fits = m.max(n).max(k) <= longestAxis;
      fits.getConstant().value_or(0) == 0)
    cf::AssertOp::create(e, fits,
                         concat("a GPU multiplies matrices of up to ",
                                longestAxis, " rows and columns"));

  SmallVector<Attribute> names;
  Values blocks;
  Int splits = e.index(0), passes = splits, partialSums = splits;
  Int isOpen = e.constant(1, e.getI1Type());
  Int typicalRows =
      gemm.hasExperts() ? m.ceilDiv(gemm.getEncoding().getNumRows()) : m;
  std::vector<Tiling> tilings = chooseTilings(gemm, e.target.chip);
  for (const Tiling &tiling : tilings) {
    const GemmTile &tile = tiling.tile;
    Int isChosen = &tiling == &tilings.back()
                       ? isOpen
                       : isOpen & (typicalRows <= tile.rows);
    Int featureTiles = countFeatureTiles(gemm, tiling, n);
    if (isChosen.getConstant() == 0 || featureTiles.getConstant() == 0)
      continue;
    isOpen = isOpen ^ isChosen;
    Int rowTiles = countRowTiles(gemm, tiling, m);
    Int tiles = batch * rowTiles * featureTiles;
    Int parts = countSplits(tiling, tiles, k);
    names.push_back(getGemmKernel(e, gemm, tiling, key));
    blocks.push_back(isChosen.select(tiles * parts, e.index(0)));
    splits = isChosen.select(parts, splits);
    passes = isChosen.select(rowTiles, passes);
    partialSums =
        (isChosen & (parts > 1))
            .select(tiles * parts * (tile.rows * tile.features), partialSums);
  }

  Values inits = operands.inits;
  inits.push_back(tensor::EmptyOp::create(e, getAsOpFoldResult(partialSums),
                                          e.getF32Type()));
  Values sizes{m, n, k, splits}, reads;
  for (const Gemm::Product &product : gemm.products) {
    const std::optional<Gemm::Window> &window = product.parameter;
    if (window)
      reads.push_back(passes * product.n * k);
    if (window && window->isInLayer())
      sizes.push_back(e.index(window->firstRow - window->getRowInLayer()));
  }
  return LaunchOp::create(e, ValueRange(inits).getTypes(),
                          e.getArrayAttr(names), blocks, operands.inputs, inits,
                          sizes, operands.parameters, reads)
      .getResults()
      .drop_back();
}

} // namespace diecast::emit
