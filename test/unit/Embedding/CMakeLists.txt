diecast_add_unit_test(EmbeddingTests PassesTest.cpp LINK DiecastPipelines)
diecast_use_precompiled_header(EmbeddingTests)
# As the header was precompiled.
target_compile_options(EmbeddingTests PRIVATE -fPIC $<$<CONFIG:Release>:-O1>)

diecast_add_unit_test(CAPITests CAPITest.cpp
  LINK DiecastCompilerC DiecastRuntimeC DiecastCheckpoint DiecastTesting)

set_source_files_properties(CAPITest.cpp PassesTest.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_MODEL="${PROJECT_SOURCE_DIR}/test/Inputs/linear.mlir")

# The manual's examples are projects of their own. Compiling them here as well
# puts them under our warnings and clang-tidy.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
diecast_add_library(ExamplesInC ${examples}/c/compile.c ${examples}/c/run.c)
diecast_add_mlir_library(ExampleOfPasses ${examples}/passes/Main.cpp)

# Programs with CUDA calls of their own, which test/python/runtime runs. The
# simulator is a module, so it is linked by its path.
foreach(name Borrow OwnWeights)
  diecast_add_executable(${name} ${name}.c
    LINK DiecastRuntimeC DiecastCUDAHeaders)
  target_link_options(${name} PRIVATE $<TARGET_FILE:DiecastSimulator>)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(${name} DiecastSimulator)
  add_dependencies(unit-tests ${name})
endforeach()

# lit runs this one. The target MLIRCAPIIR would link a second, static MLIR.
diecast_add_executable(use-dialect UseDialect.c
  LINK DiecastCompilerC $<TARGET_FILE:MLIRCAPIIR> DiecastUpstreamMLIR)
set_target_properties(use-dialect PROPERTIES LINKER_LANGUAGE CXX)
target_compile_definitions(use-dialect PRIVATE _POSIX_C_SOURCE=200809L)
add_dependencies(unit-tests use-dialect)
