diecast_add_library(DiecastPtx
  Access.cpp Assembler.cpp AsyncCopyOps.cpp AtomicOps.cpp BitOps.cpp
  Block.cpp BulkCopyOps.cpp CollectiveOps.cpp CompareOps.cpp ControlOps.cpp
  ConvertOps.cpp Decoder.cpp FloatOps.cpp Fragments.cpp IntegerOps.cpp
  Lexer.cpp LoadStoreOps.cpp MatrixOps.cpp MemoryBarrierOps.cpp
  MemoryBarriers.cpp MoveOps.cpp OperandParser.cpp Order.cpp Parser.cpp
  Program.cpp RegisterWatch.cpp SharedMemory.cpp Symbols.cpp Types.cpp
  Warp.cpp WarpGroupOps.cpp)
diecast_allow_private_headers(DiecastPtx lib/Simulator)
target_compile_options(DiecastPtx PRIVATE -fno-math-errno)

# The loops over lanes are several times as fast with AVX2 and FMA. Results are
# the same either way.
include(CheckCXXSourceRuns)
check_cxx_source_runs(
  "int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }"
  DIECAST_SIMULATOR_AVX2)
if(DIECAST_SIMULATOR_AVX2)
  target_compile_options(DiecastPtx PRIVATE -march=x86-64-v3)
endif()
