// Runs one fused GEMM on the CPU, outside any session.

#ifndef DIECAST_LIB_RUNTIME_HOSTED_CPUPRODUCT_H
#define DIECAST_LIB_RUNTIME_HOSTED_CPUPRODUCT_H

#include "CPU/Contraction.h"

namespace diecast {

/// The experts that a product's rows choose, if its weight is a stack.
struct ChosenExperts {
  const int64_t *numbers = nullptr;
  int64_t count = 0;
  int64_t perShard = 0;
};

/// With 0 `threads` it has the cores that this process may use.
ThreadPool getHostedPool(int64_t threads);

/// `shape` is as Contraction or ExpertContraction takes it, and `threads` as
/// getHostedPool does. Several threads may call it at once.
void multiplyOnCpu(const cpu::Gemm &shape,
                   const Contraction::Operands &operands, int64_t threads,
                   ChosenExperts experts = {});

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_HOSTED_CPUPRODUCT_H
