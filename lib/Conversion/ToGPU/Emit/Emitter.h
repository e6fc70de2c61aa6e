// Writes integer arithmetic, control flow and memory accesses as C++ does.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_EMITTER_H
#define DIECAST_CONVERSION_TOGPU_EMIT_EMITTER_H

#include "diecast/Numerics/DType.h"
#include "mlir/IR/Builders.h"

namespace diecast::emit {

class Emitter;
class TargetInfo;
using Values = llvm::SmallVector<mlir::Value>;

/// LLVM's address spaces, on which its back ends for GPUs agree.
constexpr unsigned globalMemory = 1, sharedMemory = 3;

/// An integer, or a condition, of the code that is being emitted. Operators
/// fold constants, and widen an i32 that meets an i64. Comparisons are signed;
/// the operands of `/`, `%` and `>>` must not be negative.
class Int {
public:
  Int() = default;
  Int(Emitter &emitter, mlir::Value value) : emitter(&emitter), value(value) {}

  operator mlir::Value() const { return value; }
  std::optional<int64_t> getConstant() const;
  Int toI64() const;
  Int toI32() const;
  /// A constant of this type.
  Int like(int64_t constant) const;

#define DIECAST_OPERATOR(name)                                                 \
  Int name(Int other) const;                                                   \
  Int name(int64_t other) const { return name(like(other)); }
  DIECAST_OPERATOR(operator+)
  DIECAST_OPERATOR(operator-)
  DIECAST_OPERATOR(operator*)
  DIECAST_OPERATOR(operator/)
  DIECAST_OPERATOR(operator%)
  DIECAST_OPERATOR(operator&)
  DIECAST_OPERATOR(operator|)
  DIECAST_OPERATOR(operator^)
  DIECAST_OPERATOR(operator<<)
  DIECAST_OPERATOR(operator>>)
  DIECAST_OPERATOR(operator<)
  DIECAST_OPERATOR(operator<=)
  DIECAST_OPERATOR(operator>)
  DIECAST_OPERATOR(operator>=)
  DIECAST_OPERATOR(equals)
  DIECAST_OPERATOR(min)
  DIECAST_OPERATOR(max)
  DIECAST_OPERATOR(ceilDiv)
#undef DIECAST_OPERATOR

  Int operator!() const { return *this ^ 1; }
  Int select(Int whenTrue, Int whenFalse) const;

private:
  template <typename Op, typename... First>
  Int apply(Int other, First... first) const;

  Emitter *emitter = nullptr;
  mlir::Value value;
};

/// The bytes that `count` consecutive elements take, as the `countBytes` of
/// numbers gives them.
Int countBytes(DType type, Int count);
using diecast::countBytes;

class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  Emitter(mlir::Location location, const TargetInfo &target)
      : ImplicitLocOpBuilder(location, location.getContext()), target(target) {}

  int64_t getWarpSize() const;

  Int wrap(mlir::Value value) { return {*this, value}; }
  Int constant(int64_t value, mlir::Type type);
  Int i32(int64_t value) { return constant(value, getI32Type()); }
  Int i64(int64_t value) { return constant(value, getI64Type()); }
  mlir::Value f32(float value);

  /// A constant condition emits only the side that it picks.
  void when(Int condition, llvm::function_ref<void()> body,
            llvm::function_ref<void()> otherwise = nullptr);
  /// What `body` gives if `condition` holds, else `fallback`.
  mlir::Value whenOr(Int condition, mlir::Value fallback,
                     llvm::function_ref<mlir::Value()> body);
  /// What `body` makes of `values` if `condition` holds, else `values`.
  Values updateWhen(Int condition, const Values &values,
                    llvm::function_ref<Values(Values)> body);

  void loop(Int begin, Int end, int64_t stride,
            llvm::function_ref<void(Int)> body);
  /// Loops are unrolled only as far as `unroll` says.
  Values loop(Int begin, Int end, int64_t stride, mlir::ValueRange carried,
              llvm::function_ref<Values(Int, Values)> body, int unroll = 1);
  /// Runs `body` until it gives false.
  void repeat(llvm::function_ref<Int()> body);

  mlir::Type getGlobalPointerType();
  mlir::Value advance(mlir::Value pointer, Int bytes);
  mlir::Value advance(mlir::Value pointer, int64_t bytes);

  /// The address must be a multiple of the type's size.
  mlir::Value load(mlir::Type type, mlir::Value pointer,
                   bool isVolatile = false);
  void store(mlir::Value value, mlir::Value pointer);
  /// `count` consecutive values, in one access.
  Values load(mlir::Type type, int64_t count, mlir::Value pointer);
  void store(llvm::ArrayRef<mlir::Value> values, mlir::Value pointer);

  mlir::Value bitcast(mlir::Value value, mlir::Type type);
  mlir::Value pack(llvm::ArrayRef<mlir::Value> elements);
  /// The elements of a vector or a struct.
  Values unpack(mlir::Value aggregate);
  /// A float, rounded once to another float type.
  mlir::Value round(mlir::Value value, mlir::Type type);

  const TargetInfo &target;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_EMITTER_H
