// Runs GEMMs of one input, and their epilogue, in one pass of the thread pool.

#include "CPU/MergedContraction.h"

#include "CPU/Contraction.h"

namespace diecast {

MergedContraction::MergedContraction(const schedule::MergedGemm &step,
                                     std::span<const cpu::Gemm> shapes,
                                     cpu::Isa isa, const ThreadPool &pool)
    : isa(isa) {
  cpu::Gemm all = shapes.front();
  for (const cpu::Gemm &shape : shapes.subspan(1))
    all.n += shape.n;
  parts = Contraction::countParts(all, all.m, /*weights=*/1, pool);
  packers = Contraction::countPackers(all, parts, pool);
  cpu::MergedGemm merged(cpu::getBackend(isa), shapes, parts,
                         step.epilogue.has_value());
  gemmBytes = roundUp(merged.getScratchBytes(), cpu::cacheLineBytes);
  if (step.epilogue)
    epilogueBytes = Epilogue::getScratchBytes(*step.epilogue);
}

void MergedContraction::run(std::span<const cpu::Gemm> products,
                            const std::optional<Epilogue> &epilogue,
                            std::byte *scratch, const ThreadPool &pool) const {
  cpu::MergedGemm merged(cpu::getBackend(isa), products, parts,
                         /*inPieces=*/epilogue.has_value());
  pool.run(packers,
           [&](int64_t part) { merged.packInput(scratch, part, packers); });
  pool.run(parts, [&](int64_t part) {
    if (!epilogue)
      return merged.multiply(scratch, part);
    auto finish = [&](const cpu::Piece &piece) {
      epilogue->run(piece, scratch + gemmBytes + part * epilogueBytes);
    };
    merged.multiply(scratch, part, std::cref(finish));
  });
}

} // namespace diecast
