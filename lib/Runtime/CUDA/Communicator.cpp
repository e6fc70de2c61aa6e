// All-gathers and reductions between processes, by NCCL.

#include "CUDA/Communicator.h"

namespace diecast::cuda {

Communicator::Communicator(const Device &device, World &world) : world(world) {
  int64_t rank = world.getLocalRanks().front();
  nccl::UniqueId id{};
  world.together([&] {
    nccl.emplace(device, world.getTimeout());
    if (rank == 0)
      id = nccl->makeId();
  });
  id = world.exchange(std::vector{id}).front();
  world.together([&] {
    world.abandonOnError([&] { nccl->join(id, world.getSize(), rank); });
  });
}

Communicator::~Communicator() {
  if (!world.tryBarrier())
    abort();
}

void Communicator::allGather(CUdeviceptr source, CUdeviceptr destination,
                             int64_t bytes, CUstream stream) const {
  nccl->check(nccl->ncclAllGather(std::bit_cast<const void *>(source),
                                  std::bit_cast<void *>(destination), bytes,
                                  nccl::DataType::Uint8, nccl->getComm(),
                                  stream),
              "start an all-gather");
}

static nccl::DataType getDataType(DType type) {
  if (type == DType::F32)
    return nccl::DataType::Float32;
  if (type == DType::BF16)
    return nccl::DataType::Bfloat16;
  if (type == DType::F16)
    return nccl::DataType::Float16;
  refuseDType(type, "reduce gradients in");
}

/// Makes one of NCCL's reducing calls, whose last arguments are `rest`.
template <typename Function, typename... Rest>
static nccl::Result callWith(Function function, const Communicator::Sum &sum,
                             Rest... rest) {
  return function(std::bit_cast<const void *>(sum.source),
                  std::bit_cast<void *>(sum.destination), sum.count,
                  getDataType(sum.type),
                  sum.isAverage ? nccl::Op::Average : nccl::Op::Sum, rest...);
}

constexpr const char *reducing = "start a reduce-scatter";

void Communicator::reduce(const Sum &sum, int64_t root, CUstream stream) const {
  nccl->check(
      callWith(nccl->ncclReduce, sum, int(root), nccl->getComm(), stream),
      reducing);
}

void Communicator::reduceScatter(const Sum &sum, CUstream stream) const {
  nccl->check(callWith(nccl->ncclReduceScatter, sum, nccl->getComm(), stream),
              reducing);
}

void Communicator::allReduce(const Sum &sum, CUstream stream) const {
  nccl->check(callWith(nccl->ncclAllReduce, sum, nccl->getComm(), stream),
              reducing);
}

void Communicator::group(const std::function<void()> &calls) const {
  nccl->check(nccl->ncclGroupStart(), reducing);
  try {
    calls();
  } catch (...) {
    // An open group would hold back the abort that follows.
    nccl->ncclGroupEnd();
    throw;
  }
  nccl->check(nccl->ncclGroupEnd(), reducing);
}

} // namespace diecast::cuda
