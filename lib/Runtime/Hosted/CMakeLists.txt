# The parts of the runtime that serve another program's code, without a session.

diecast_add_library(DiecastHosted
  CompiledOp.cpp CpuOps.cpp CpuProduct.cpp GpuEncodingOp.cpp LaunchMemory.cpp
  LoneGemm.cpp OpGpu.cpp OpSource.cpp WeightOp.cpp
  LINK DiecastRuntime)

add_library(DiecastHostRuntime SHARED HostCalls.cpp Mgpu.cpp Process.cpp)
diecast_configure_target(DiecastHostRuntime)
target_link_libraries(DiecastHostRuntime PRIVATE DiecastHosted)
diecast_export_only(DiecastHostRuntime ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
diecast_use_simulator(DiecastHostRuntime)

foreach(name DiecastHosted DiecastHostRuntime)
  diecast_allow_private_headers(${name} lib/Runtime)
  target_link_libraries(${name} PRIVATE DiecastCUDAHeaders)
endforeach()
