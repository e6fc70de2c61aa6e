# Libraries that use MLIR: TableGen, and one precompiled header for them all.

add_library(DiecastUpstreamMLIR INTERFACE)
target_include_directories(DiecastUpstreamMLIR SYSTEM INTERFACE
  ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(DiecastUpstreamMLIR INTERFACE MLIR DiecastUpstreamLLVM)

# diecast_tablegen(TARGET TD OUTPUT flags...) generates OUTPUT, under the
# build's generated folder, from TD, under include/diecast.
function(diecast_tablegen target td output)
  set(source ${PROJECT_SOURCE_DIR}/include/diecast/${td})
  set(output ${PROJECT_BINARY_DIR}/generated/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${source} -o ${output} -d ${output}.d
      -I ${PROJECT_SOURCE_DIR}/include -I ${LLVM_INCLUDE_DIR} --write-if-changed
    DEPENDS ${source} DEPFILE ${output}.d VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

# Upstream's headers take most of the time that a pass takes to compile.
function(diecast_use_precompiled_header name)
  target_link_libraries(${name} PUBLIC DiecastUpstreamMLIR)
  set(headers
    <mlir/Dialect/Affine/IR/AffineOps.h>
    <mlir/Dialect/Arith/Utils/Utils.h>
    <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>
    <mlir/Dialect/Func/IR/FuncOps.h>
    <mlir/Dialect/Linalg/IR/Linalg.h>
    <mlir/Dialect/Linalg/Transforms/Transforms.h>
    <mlir/Dialect/Math/IR/Math.h>
    <mlir/Dialect/SCF/IR/SCF.h>
    <mlir/IR/DialectImplementation.h>
    <mlir/Pass/PassManager.h>
    <mlir/Transforms/GreedyPatternRewriteDriver.h>
    <llvm/ADT/TypeSwitch.h>
    <diecast/Dialect/IR/Dialect.h>)
  if(name STREQUAL "DiecastDialect")
    diecast_precompile(${name} ${headers})
  elseif(name STREQUAL "DiecastConversion")
    diecast_precompile(${name} ${headers}
      <mlir/Dialect/GPU/IR/GPUDialect.h>
      <mlir/Dialect/LLVMIR/LLVMDialect.h>)
  elseif(name MATCHES "^Diecast(Target|Pipelines)$")
    diecast_precompile(${name} REUSE_FROM DiecastConversion)
  else()
    diecast_precompile(${name} REUSE_FROM DiecastDialect)
  endif()
endfunction()

# Keeps what is NVIDIA's in lib/Conversion/ToGPU/NVIDIA.
function(diecast_refuse_vendor_names name)
  add_custom_command(TARGET ${name} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}
      -P ${PROJECT_SOURCE_DIR}/cmake/RefuseVendorNames.cmake)
endfunction()

# diecast_add_mlir_library(NAME sources... [LINK libraries...])
function(diecast_add_mlir_library name)
  diecast_add_library(${name} OWN_PCH ${ARGN})
  diecast_use_precompiled_header(${name})
  # These libraries spend their time inside MLIR's, so they gain nothing from
  # slow optimisation.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  if(DIECAST_COVERAGE AND CMAKE_CURRENT_SOURCE_DIR MATCHES
     "/lib/(Dialect/[A-Za-z]+|Conversion)$")
    # Counting in upstream's headers too would slow the build and every run.
    target_compile_options(${name} PRIVATE -fprofile-instr-generate
      -fcoverage-mapping -fprofile-list=${PROJECT_SOURCE_DIR}/cmake/coverage.list)
    target_link_options(${name} PUBLIC -fprofile-instr-generate)
  endif()
endfunction()
