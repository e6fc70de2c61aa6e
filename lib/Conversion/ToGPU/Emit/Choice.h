// Picks what belongs to one of a kernel's products, when the kernel runs.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_CHOICE_H
#define DIECAST_CONVERSION_TOGPU_EMIT_CHOICE_H

#include "ToGPU/Emit/Emitter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace diecast::emit {

/// An index into a short list. Products differ in addresses and extents, which
/// selects can give, so they share one copy of the code. A constant index, as
/// in a kernel of one product, costs nothing.
class Choice {
public:
  Choice(Emitter &e, Int index) : e(e), index(index) {}

  Int getIndex() const { return index; }

  /// What `get` gives for the chosen one of `items`. It may run for all.
  template <typename Items, typename Get>
  mlir::Value pick(const Items &items, Get get) const {
    if (std::optional<int64_t> known = index.getConstant())
      return get(items[*known]);
    mlir::Value picked = get(items[0]);
    for (int64_t i : llvm::seq<int64_t>(1, items.size())) {
      mlir::Value other = get(items[i]);
      picked =
          e.createOrFold<mlir::arith::SelectOp>(index.equals(i), other, picked);
    }
    return picked;
  }

  /// The same for numbers, as an i32 that is a constant if all are equal.
  template <typename Items, typename Get>
  Int pickNumber(const Items &items, Get get) const {
    if (llvm::all_equal(llvm::map_range(items, get)))
      return e.i32(get(items[0]));
    return e.wrap(
        pick(items, [&](const auto &item) { return e.i32(get(item)); }));
  }

private:
  Emitter &e;
  Int index;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_CHOICE_H
