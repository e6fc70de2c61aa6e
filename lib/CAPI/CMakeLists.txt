# diecast_add_c_library(NAME sources... [LINK libraries...]) gives a shared
# library that exports the C API alone, and whose calls stay within itself.
function(diecast_add_c_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} SHARED Boundary.cpp ${ARG_UNPARSED_ARGUMENTS})
  diecast_configure_target(${name})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  diecast_export_only(${name} ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endfunction()

set_source_files_properties(Boundary.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_VERSION="${PROJECT_VERSION}")

if(DIECAST_BUILD_RUNTIME)
  diecast_add_c_library(DiecastRuntimeC
    Checkpoint.cpp ForkLock.cpp Ops.cpp Ranks.cpp Runtime.cpp SavedWeights.cpp
    Transfer.cpp TransferLinks.cpp
    LINK DiecastHosted DiecastRuntime DiecastJson DiecastTransfer)
  diecast_use_simulator(DiecastRuntimeC)

  diecast_add_c_library(DiecastGemmC Gemm.cpp LINK DiecastHosted DiecastPipelines)
  diecast_use_simulator(DiecastGemmC)
endif()

diecast_add_c_library(DiecastCompilerC Compiler.cpp Dialect.cpp
  LINK DiecastPipelines)
