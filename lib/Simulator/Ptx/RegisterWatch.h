// Checks the use of registers around asynchronous wgmmas.

#ifndef DIECAST_LIB_SIMULATOR_PTX_REGISTERWATCH_H
#define DIECAST_LIB_SIMULATOR_PTX_REGISTERWATCH_H

#include "Ptx/Order.h"

namespace diecast::simulator::ptx {

/// Sets Instruction::isWatched.
void markWatchedInstructions(Code &code);

/// PTX's registers are virtual, and compilers copy them freely around inline
/// assembly. So a `mov` is taken as a renaming: its destination inherits the
/// state of its source.
class RegisterWatch {
public:
  void reset();
  /// Before a watched instruction runs.
  void check(const Instruction &instruction, Row rowCount, int lane);
  void fence() { ++fences; }

  Groups products;

private:
  struct State {
    /// The last wgmma that uses it.
    Time product = 0;
    int line = 0;
    /// The size of that wgmma's accumulator, or 0 if this is part of A.
    uint32_t accumulators = 0;
    /// How many fences came before the last ordinary write.
    int writtenAfter = -1;
  };

  bool isBusy(const State &state) const {
    return state.product > products.waited[0];
  }
  void checkProduct(const Instruction &instruction, int lane);

  std::vector<State> states;
  int fences = 0;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_REGISTERWATCH_H
