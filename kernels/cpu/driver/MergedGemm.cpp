// Shares out the blocks of several GEMMs of one input.

#include "diecast/Kernels/MergedGemm.h"

#include "driver/Part.h"

namespace diecast::cpu {

MergedGemm::MergedGemm(const Backend &backend, std::span<const Gemm> gemms,
                       int64_t parts, bool inPieces)
    : parts(parts) {
  products.reserve(gemms.size());
  for (const Gemm &gemm : gemms) {
    if (gemm.m == 0 || gemm.n == 0)
      continue;
    Plan plan(backend, gemm, parts);
    // A weight with a scale for each position is never streamed, so for a few
    // rows it needs the input in another layout than its neighbours.
    auto alike = std::ranges::find_if(products, [&](const Product &other) {
      return other.plan.streams == plan.streams;
    });
    bool packs = alike == products.end();
    products.push_back(
        {plan, packs ? packedBytes : alike->packedOffset, packs});
    if (packs)
      packedBytes += plan.getPackedBytes();
    workspaceBytes = std::max(workspaceBytes, plan.getWorkspaceBytes());
  }
  if (!inPieces || products.empty())
    return;
  pieceChannels = std::numeric_limits<int64_t>::max();
  int64_t width = 0;
  for (const Product &product : products) {
    pieceChannels = std::min(pieceChannels, product.plan.blockChannels);
    width =
        std::max<int64_t>(width, getByteWidth(product.plan.gemm.resultType));
  }
  pieceStride =
      roundUp(getLeader().blockRows * pieceChannels, Piece::unit) * width;
}

/// The product whose way of cutting rows suits them all. If only some stream,
/// one tile of the others holds every row, so rows are not cut at all.
const Plan &MergedGemm::getLeader() const {
  return std::ranges::min_element(
             products, {},
             [](const Product &product) { return product.plan.streams; })
      ->plan;
}

void MergedGemm::packInput(std::byte *scratch, int64_t part,
                           int64_t packers) const {
  for (const Product &product : products) {
    if (!product.packs)
      continue;
    Plan plan = product.plan;
    plan.parts = packers;
    cpu::packInput(plan, scratch + product.packedOffset, part);
  }
}

void MergedGemm::multiply(std::byte *scratch, int64_t part) const {
  if (products.empty())
    return;
  // The products' channels are laid end to end, so that a part reads one long
  // stretch of a weight and not a short one of each.
  const Plan &leader = getLeader();
  auto getWidth = [&](const Product &product) {
    return roundUp(product.plan.gemm.n, leader.getChannelUnit());
  };
  int64_t width = 0;
  for (const Product &product : products)
    width += getWidth(product);
  auto [rows, channels] = leader.getPart(part, width);

  std::byte *workspace = scratch + packedBytes + part * getPartBytes();
  int64_t first = 0;
  for (const Product &product : products) {
    const Plan &plan = product.plan;
    Range own{std::max<int64_t>(channels.begin - first, 0),
              std::min(channels.end - first, plan.gemm.n)};
    if (!own.empty())
      cpu::multiply(
          Part(plan, scratch + product.packedOffset, workspace, {rows, own}));
    first += getWidth(product);
  }
}

void MergedGemm::multiply(std::byte *scratch, int64_t part,
                          const std::function<void(const Piece &)> &use) const {
  if (products.empty())
    return;
  const Plan &leader = getLeader();
  Block extent = leader.getPart(part, leader.gemm.n);
  std::byte *workspace = scratch + packedBytes + part * getPartBytes();
  extent.rows.forEach(leader.blockRows, [&](Range rows) {
    extent.channels.forEach(pieceChannels, [&](Range channels) {
      Piece piece{{rows, channels}, workspace + workspaceBytes, pieceStride};
      for (size_t i = 0; i < products.size(); ++i)
        cpu::multiply(Part(products[i].plan, scratch + products[i].packedOffset,
                           workspace, extent),
                      piece.block, piece.get(i));
      use(piece);
    });
  });
}

} // namespace diecast::cpu
