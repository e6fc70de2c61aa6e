// The families of instructions.

#ifndef DIECAST_LIB_SIMULATOR_PTX_INSTRUCTIONS_H
#define DIECAST_LIB_SIMULATOR_PTX_INSTRUCTIONS_H

#include "Ptx/Decoder.h"

namespace diecast::simulator::ptx {

/// Each returns null for a name that is not of its family.
Handler decodeMove(Decoder &d);
Handler decodeFloat(Decoder &d);
Handler decodeInteger(Decoder &d);
Handler decodeBits(Decoder &d);
Handler decodeComparison(Decoder &d);
Handler decodeConversion(Decoder &d);
Handler decodeLoadStore(Decoder &d);
Handler decodeAtomic(Decoder &d);
Handler decodeControl(Decoder &d);
Handler decodeCollective(Decoder &d);
Handler decodeAsyncCopy(Decoder &d);
Handler decodeMatrix(Decoder &d);
Handler decodeMemoryBarrier(Decoder &d);
Handler decodeWarpGroup(Decoder &d);

/// What follows `cp.async.bulk`.
Handler decodeBulkCopy(Decoder &d);
/// What follows `cp.async.mbarrier`.
Handler decodeCopyArrival(Decoder &d);

/// Has `handler` run with the host set to the instruction's rounding.
Handler withRounding(Decoder &d, Handler handler);

/// Jumps to the first target in the instruction's list.
void branch(Warp &warp, const Instruction &instruction, Mask mask);
void exitLanes(Warp &warp, const Instruction &instruction, Mask mask);
/// For hints, and for orderings that always hold here.
inline void doNothing(Warp &, const Instruction &, Mask) {}

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_INSTRUCTIONS_H
