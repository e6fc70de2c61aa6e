// Which keys a block reads, and which of them each of its rows sees.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_MASKS_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_MASKS_H

#include "ToGPU/Attention/QueryBlock.h"

namespace diecast::emit::attention {

class Masks {
public:
  /// Finds the block's keys. The whole block must do so, with idle stages.
  explicit Masks(const QueryBlock &block);

  /// The block's split of the keys in the band of any of its rows, without
  /// those at either end that a boolean mask hides from all of them.
  KeyRange getKeys() const { return range; }

  /// Adds the mask to the scores of the tile from `firstKey`, and makes those
  /// of hidden keys minus infinity, whatever they were.
  void apply(RowValues &scores, Int firstKey) const;

private:
  void findBand();
  void takeSplit();
  void trimHiddenEnds();
  Int isSeenByAnyRow(Int key) const;
  void applyMask(RowValues &scores, Int firstKey) const;
  void applyBand(RowValues &scores, Int firstKey) const;

  const QueryBlock &block;
  Kernel &e;
  const Attention &attention;
  Int firstQuery, lastQuery;
  /// Query i sees keys from i + earliest to i + latest.
  std::optional<Int> earliest, latest;
  KeyRange range;
};

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_MASKS_H
