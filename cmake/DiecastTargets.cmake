# The settings that every Diecast target has.

if(DIECAST_SANITIZE)
  include(DiecastSanitizers)
endif()

# A path that goes up would reach another library's private headers.
function(diecast_refuse_parent_includes name)
  get_target_property(type ${name} TYPE)
  if(NOT type STREQUAL "OBJECT_LIBRARY")
    add_custom_command(TARGET ${name} PRE_LINK VERBATIM
      COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}
        -P ${PROJECT_SOURCE_DIR}/cmake/RefuseParentIncludes.cmake)
  endif()
endfunction()

# For the tests of a library, and for its parts in other folders.
function(diecast_allow_private_headers name folder)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/${folder})
endfunction()

function(diecast_configure_target name)
  target_compile_features(${name} PUBLIC cxx_std_20)
  set_target_properties(${name} PROPERTIES
    CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF POSITION_INDEPENDENT_CODE ON)
  # Of the headers outside include/, a target finds only its own folder's.
  target_include_directories(${name}
    PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  diecast_refuse_parent_includes(${name})
  # Contraction would make results depend on what the compiler inlines.
  target_compile_options(${name} PRIVATE
    -Wall -Wextra -Wno-missing-designated-field-initializers -ffp-contract=off
    $<$<BOOL:${DIECAST_WERROR}>:-Werror>)
  target_link_options(${name} PRIVATE -fuse-ld=lld)
  if(DIECAST_SANITIZE)
    diecast_sanitize(${name})
  endif()
endfunction()

# diecast_precompile(NAME headers...) or diecast_precompile(NAME REUSE_FROM OTHER)
function(diecast_precompile name)
  # Without this, ccache would never find what uses the header.
  target_compile_options(${name} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  if(NOT ARGV1 STREQUAL "REUSE_FROM")
    list(PREPEND ARGN PRIVATE)
  endif()
  target_precompile_headers(${name} ${ARGN})
endfunction()

# The standard library takes half of the time that a small file takes to
# compile. Precompiling it pays from a few sources on.
function(diecast_precompile_standard_library name)
  get_target_property(sources ${name} SOURCES)
  list(LENGTH sources count)
  if(count GREATER 4)
    diecast_precompile(${name} <algorithm> <filesystem> <functional> <iomanip>
      <map> <memory> <span> <sstream> <variant> <vector> ${ARGN})
  endif()
endfunction()

# diecast_add_library(NAME sources... [OWN_PCH] [LINK libraries...]). With
# OWN_PCH, the caller chooses what is precompiled.
function(diecast_add_library name)
  cmake_parse_arguments(ARG "OWN_PCH" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  diecast_configure_target(${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(NOT ARG_OWN_PCH)
    diecast_precompile_standard_library(${name})
  endif()
endfunction()

# Makes a shared library export only what the version script `exports` lists, and
# keeps its own calls within it.
function(diecast_export_only name exports)
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:--no-undefined
    # It may have threads, and MPI to end at exit.
    LINKER:-z,nodelete)
  # C programs link it, so C++20 is not asked of them.
  set_target_properties(${name} PROPERTIES
    LINK_DEPENDS ${exports} INTERFACE_COMPILE_FEATURES "")
endfunction()

# diecast_add_executable(NAME sources... [LINK libraries...])
function(diecast_add_executable name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  diecast_configure_target(${name})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
endfunction()

# diecast_add_unit_test(NAME sources... [LINK libraries...]) gives unit/NAME in
# the build folder, where lit finds it.
function(diecast_add_unit_test name)
  diecast_add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
  diecast_precompile_standard_library(${name} <gmock/gmock.h>)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
  add_dependencies(unit-tests ${name})
endfunction()

# The shared libraries alone: linking a component as well would embed a second
# copy of it.
add_library(DiecastUpstreamLLVM INTERFACE)
target_include_directories(DiecastUpstreamLLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(DiecastUpstreamLLVM INTERFACE LLVM)
