# Checks the compiler, and finds the distribution's LLVM and MLIR.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR
    "Diecast needs clang, found ${CMAKE_CXX_COMPILER_ID}: other compilers name "
    "types differently from the one that built MLIR, and traits then silently "
    "fail to match. Configure a new folder with -DCMAKE_CXX_COMPILER=clang++-22.")
endif()

find_program(DIECAST_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
execute_process(COMMAND ${DIECAST_LLVM_CONFIG} --prefix
  OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(LLVM 22.1 REQUIRED CONFIG HINTS ${llvm_prefix})
find_package(MLIR 22.1 REQUIRED CONFIG HINTS ${llvm_prefix})

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
