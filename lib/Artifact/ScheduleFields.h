// The keys and names in a schedule's JSON, which reading and writing share.
//
// Changing any of them changes the artifact's format, and needs a new version.

#ifndef DIECAST_LIB_ARTIFACT_SCHEDULEFIELDS_H
#define DIECAST_LIB_ARTIFACT_SCHEDULEFIELDS_H

#include "diecast/Artifact/Schedule.h"

#include <tuple>

namespace diecast::schedule {

/// In the order of Size::Op.
inline constexpr std::string_view opNames[] = {
    "constant",  "dim",      "add", "sub", "mul",   "div",
    "floor_div", "ceil_div", "rem", "min", "max",   "equal",
    "less",      "and",      "or",  "xor", "select"};
static_assert(std::size(opNames) == size_t(Size::Op::Select) + 1);

/// In the order of Step.
inline constexpr std::string_view stepNames[] = {
    "gather_start", "gather_wait", "release",  "decode",     "lookup",
    "fused_gemm",   "matmul",      "dispatch", "launch",     "reduce_start",
    "reduce_wait",  "attention",   "update",   "merged_gemm"};
static_assert(std::size(stepNames) == std::variant_size_v<Step>);

/// A tuple of (key, member) pairs.
template <typename Record> inline constexpr auto fields = nullptr;
/// Those that only a GPU schedule has.
template <typename Record> inline constexpr auto gpuFields = std::tuple();
/// Those that are left out when they are unset or empty.
template <typename Record> inline constexpr auto optionalFields = std::tuple();

#define FIELD(name) std::pair(#name, &Record::name)
#define RECORD(Type, ...) LIST(fields, Type, __VA_ARGS__)
#define LIST(list, Type, ...)                                                  \
  template <>                                                                  \
  inline constexpr auto list<Type> = [] {                                      \
    using Record = Type;                                                       \
    return std::make_tuple(__VA_ARGS__);                                       \
  }()

RECORD(Size, FIELD(op), FIELD(value), FIELD(axis), FIELD(operands));
RECORD(Check, FIELD(condition), FIELD(message));
RECORD(Buffer, FIELD(type), FIELD(elements));
RECORD(Input, FIELD(name), FIELD(shape), FIELD(buffer));
LIST(optionalFields, Input, FIELD(otherTypes));
RECORD(Output, FIELD(name), FIELD(shape), FIELD(buffer));
RECORD(Resident, FIELD(names), FIELD(shape), FIELD(buffer));
RECORD(Encoding, FIELD(shape), FIELD(format), FIELD(group));
RECORD(Parameter, FIELD(names), FIELD(storage), FIELD(gather),
       FIELD(failOnOverflow));
LIST(optionalFields, Parameter, FIELD(copyOf));
RECORD(Group, FIELD(name), FIELD(parameters));
RECORD(Gradient, FIELD(parameter), FIELD(buffer));
RECORD(Reduction, FIELD(name), FIELD(gradients));
RECORD(Box, FIELD(rows), FIELD(bytes), FIELD(pitch));
RECORD(Kernel, FIELD(symbol), FIELD(failures));
LIST(gpuFields, Kernel, FIELD(threads), FIELD(sharedBytes), FIELD(inputBox),
     FIELD(shardBox));
RECORD(GatherStart, FIELD(group));
RECORD(GatherWait, FIELD(group));
RECORD(Release, FIELD(group));
RECORD(Decode, FIELD(parameter), FIELD(result));
RECORD(Lookup, FIELD(parameter), FIELD(indices), FIELD(result), FIELD(place));
RECORD(FusedGemm, FIELD(parameter), FIELD(contractionAxis), FIELD(firstRow),
       FIELD(firstColumn), FIELD(m), FIELD(n), FIELD(k), FIELD(compute),
       FIELD(output), FIELD(input), FIELD(bias), FIELD(result));
LIST(optionalFields, FusedGemm, FIELD(experts), FIELD(rowAxes));
RECORD(Matmul, FIELD(contractionAxis), FIELD(batch), FIELD(m), FIELD(n),
       FIELD(k), FIELD(lhs), FIELD(rhs), FIELD(result));
LIST(optionalFields, Matmul, FIELD(lhsAxis), FIELD(compute));
RECORD(Dispatch, FIELD(kernel), FIELD(inputs), FIELD(results), FIELD(sizes),
       FIELD(place));
RECORD(MergedGemm, FIELD(products), FIELD(epilogue));
RECORD(ParameterRead, FIELD(parameter), FIELD(elements));
RECORD(Variant, FIELD(kernel), FIELD(blocks));
RECORD(Launch, FIELD(variants), FIELD(inputs), FIELD(results), FIELD(sizes),
       FIELD(reads), FIELD(place));
RECORD(ReduceStart, FIELD(reduction));
RECORD(ReduceWait, FIELD(reduction));
RECORD(Operand, FIELD(buffer), FIELD(layout));
RECORD(Attention, FIELD(batch), FIELD(heads), FIELD(keyHeads), FIELD(queries),
       FIELD(keys), FIELD(depth), FIELD(valueDepth), FIELD(query), FIELD(key),
       FIELD(value), FIELD(mask), FIELD(result), FIELD(scale), FIELD(compute),
       FIELD(scores), FIELD(causal), FIELD(safe));
LIST(optionalFields, Attention, FIELD(shift), FIELD(window));
RECORD(Update, FIELD(rows), FIELD(columns), FIELD(first), FIELD(count),
       FIELD(state), FIELD(part), FIELD(result));
RECORD(Schedule, FIELD(target), FIELD(architecture), FIELD(features),
       FIELD(ranks), FIELD(sizes), FIELD(checks), FIELD(buffers), FIELD(inputs),
       FIELD(outputs), FIELD(residents), FIELD(parameters), FIELD(groups),
       FIELD(kernels), FIELD(steps));
LIST(optionalFields, Schedule, FIELD(reductions), FIELD(unread));

#undef LIST
#undef RECORD
#undef FIELD

} // namespace diecast::schedule

#endif // DIECAST_LIB_ARTIFACT_SCHEDULEFIELDS_H
