// Evaluates a schedule's sizes for given input shapes.

#ifndef DIECAST_LIB_RUNTIME_PLAN_SIZES_H
#define DIECAST_LIB_RUNTIME_PLAN_SIZES_H

#include "Inputs.h"

namespace diecast {

/// A size that cannot be computed is an Error only where it is used, since a
/// Select may guard it or a Check may explain it better.
class Sizes {
public:
  enum class Checks : uint8_t { Run, Skip };

  /// Both must outlive it. Throws Error if one of the schedule's checks fails.
  Sizes(const schedule::Schedule &schedule, const InputShapes &shapes,
        Checks checks = Checks::Run);

  std::optional<int64_t> find(schedule::SizeId id) const {
    return values[id].fault ? std::nullopt : std::optional(values[id].number);
  }
  /// Throws Error if it overflowed or divided by zero.
  int64_t get(schedule::SizeId id) const;
  /// Also throws if it is negative.
  int64_t getExtent(schedule::SizeId id) const;
  /// The product of `shape`. Throws Error if no tensor can be so large.
  int64_t countElements(std::span<const int64_t> shape) const;

  /// Throws an Error that gives `cause` and the inputs' shapes.
  [[noreturn]] void refuse(std::string_view cause) const;

private:
  struct Value {
    int64_t number = 0;
    const char *fault = nullptr;
  };

  static Value apply(schedule::Size::Op op, int64_t a, int64_t b);
  Value evaluate(const schedule::Size &size) const;

  const schedule::Schedule &schedule;
  const InputShapes &shapes;
  std::vector<Value> values;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_SIZES_H
