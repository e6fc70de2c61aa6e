# diecast_add_c_library(NAME sources... [LINK libraries...]) gives a shared
# library that exports the C API alone, and whose calls stay within itself.
function(diecast_add_c_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} SHARED Boundary.cpp ${ARG_UNPARSED_ARGUMENTS})
  diecast_configure_target(${name})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:--no-undefined
    # It may have threads, and MPI to end at exit.
    LINKER:-z,nodelete)
  # C programs link it, so C++20 is not asked of them.
  set_target_properties(${name} PROPERTIES
    LINK_DEPENDS ${exports} INTERFACE_COMPILE_FEATURES "")
endfunction()

set_source_files_properties(Boundary.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_VERSION="${PROJECT_VERSION}")

if(DIECAST_BUILD_RUNTIME)
  diecast_add_c_library(DiecastRuntimeC
    Checkpoint.cpp ForkLock.cpp Runtime.cpp Transfer.cpp TransferLinks.cpp
    LINK DiecastRuntime DiecastJson DiecastTransfer)
  diecast_use_simulator(DiecastRuntimeC)
endif()

diecast_add_c_library(DiecastCompilerC Compiler.cpp Dialect.cpp
  LINK DiecastPipelines)
