// The sizes and the arithmetic of NCCL's collectives.

#include "Driver/Collective.h"

#include "Driver/Error.h"
#include "Ptx/Floats.h"

#include <cstring>

namespace diecast::simulator {

using enum nccl::DataType;
using enum nccl::Op;

/// By ncclDataType_t, from ncclInt8 to ncclBfloat16.
constexpr uint64_t elementBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

std::string Collective::describe(bool inFull) const {
  constexpr const char *names[] = {"an all-gather", "a broadcast", "a reduce",
                                   "a reduce-scatter", "an all-reduce"};
  if (!inFull)
    return names[int(kind)];
  return join(names[int(kind)], " of ", count, " elements (type ", int(type),
              ", operation ", int(op), ", root ", root, ")");
}

void Collective::check(int ranks) const {
  requireValue(0 <= int(type) && int(type) < std::ssize(elementBytes),
               "unknown type ", int(type));
  requireValue(0 <= root && root < ranks, "expected a root among ", ranks,
               " ranks, found ", root);
  requireValue(!sums() ||
                   ((type == Float16 || type == Float32 || type == Bfloat16) &&
                    (op == Sum || op == Average)),
               "expected a sum or an average of fp32, bf16 or fp16, found ",
               describe(/*inFull=*/true));
}

uint64_t Collective::getBytes() const {
  return count * elementBytes[int(type)];
}

uint64_t Collective::getSentBytes(int rank, int ranks) const {
  if (kind == Kind::Broadcast && rank != root)
    return 0;
  return getBytes() * (kind == Kind::ReduceScatter ? ranks : 1);
}

uint64_t Collective::getReceivedBytes(int rank, int ranks) const {
  if (kind == Kind::Reduce && rank != root)
    return 0;
  return getBytes() * (kind == Kind::AllGather ? ranks : 1);
}

void Collective::add(std::span<const std::byte> terms, bool isFirst, int ranks,
                     std::span<std::byte> total) const {
  auto widen = [&](uint32_t code) {
    return type == Float32   ? std::bit_cast<float>(code)
           : type == Float16 ? ptx::F16::widen(code)
                             : ptx::BF16::widen(code);
  };
  auto narrow = [&](double value) {
    return type == Float32   ? std::bit_cast<uint32_t>(float(value))
           : type == Float16 ? ptx::F16::narrow(value, {})
                             : ptx::BF16::narrow(value, {});
  };
  double factor = op == Average ? widen(narrow(1.0 / ranks)) : 1;
  uint64_t width = elementBytes[int(type)];
  for (size_t at = 0; at < terms.size(); at += width) {
    uint32_t term = 0, before = 0;
    std::memcpy(&term, &terms[at], width);
    std::memcpy(&before, &total[at], width);
    term = narrow(widen(term) * factor);
    if (!isFirst)
      term = narrow(double(widen(before)) + widen(term));
    std::memcpy(&total[at], &term, width);
  }
}

} // namespace diecast::simulator
