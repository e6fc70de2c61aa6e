cmake_minimum_required(VERSION 3.25)
project(Diecast VERSION 0.1.0 LANGUAGES C CXX)

include(CMakeDependentOption)
option(DIECAST_BUILD_RUNTIME
  "Build what runs models, which needs CUDA's and MPI's headers" ON)
cmake_dependent_option(DIECAST_BUILD_TESTS "Build the tests and benchmarks" ON
  DIECAST_BUILD_RUNTIME OFF)
option(DIECAST_COVERAGE "Count the lines of passes and verifiers that run" OFF)
option(DIECAST_WERROR "Treat warnings as errors" OFF)
option(DIECAST_SANITIZE "Build with ASan and UBSan, and link the fuzzers" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(DiecastToolchain)
include(DiecastTargets)
include(DiecastMLIR)
include(DiecastCUDA)

if(DIECAST_BUILD_RUNTIME)
  add_subdirectory(kernels/cpu)
endif()
add_subdirectory(lib)
add_subdirectory(tools)
if(DIECAST_BUILD_TESTS)
  add_subdirectory(test)
endif()

include(DiecastInstall)
