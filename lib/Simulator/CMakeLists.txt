# A stand-in for libcuda.so.1 and libnccl.so.2, which is loaded at run time.

add_subdirectory(Ptx)

add_library(DiecastSimulator MODULE
  Driver/Collective.cpp
  Driver/Communicator.cpp Driver/CopyCalls.cpp Driver/Counters.cpp
  Driver/DeviceCalls.cpp Driver/KernelCalls.cpp Driver/Machine.cpp
  Driver/GraphCalls.cpp Driver/KernelRun.cpp
  Driver/Memory.cpp Driver/MemoryCalls.cpp Driver/NcclCalls.cpp
  Driver/Scheduler.cpp Driver/SharedFile.cpp Driver/Simulator.cpp
  Driver/StreamCalls.cpp Driver/TensorMapCalls.cpp Driver/Transfer.cpp)
diecast_configure_target(DiecastSimulator)
diecast_precompile_standard_library(DiecastSimulator)
target_link_libraries(DiecastSimulator PRIVATE
  DiecastPtx DiecastArtifact DiecastCUDAHeaders)
# Bound to itself, since the process may hold the real driver as well.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Driver/exports.map)
target_link_options(DiecastSimulator PRIVATE
  LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:--no-undefined)
set_target_properties(DiecastSimulator PROPERTIES LINK_DEPENDS ${exports})
