# The settings that every Diecast target has.

function(diecast_configure_target name)
  target_compile_features(${name} PUBLIC cxx_std_20)
  set_target_properties(${name} PROPERTIES
    CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name}
    PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  # Contraction would make results depend on what the compiler inlines.
  target_compile_options(${name} PRIVATE
    -Wall -Wextra -Wno-missing-designated-field-initializers -ffp-contract=off
    $<$<BOOL:${DIECAST_WERROR}>:-Werror>)
  target_link_options(${name} PRIVATE -fuse-ld=lld)
endfunction()

# diecast_add_library(NAME sources... [LINK libraries...])
function(diecast_add_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  diecast_configure_target(${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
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
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
endfunction()

# The shared libraries alone: linking a component as well would embed a second
# copy of it.
add_library(DiecastUpstreamLLVM INTERFACE)
target_include_directories(DiecastUpstreamLLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(DiecastUpstreamLLVM INTERFACE LLVM)
