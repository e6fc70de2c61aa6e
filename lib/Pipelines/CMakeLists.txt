diecast_add_mlir_library(DiecastPipelines
  ArtifactCache.cpp
  Backend.cpp
  Compile.cpp
  DeviceCode.cpp
  ExportSchedule.cpp
  Manifest.cpp
  NativeCode.cpp
  PackConstants.cpp
  ParameterTable.cpp
  Pipelines.cpp
  ReadCheckpoint.cpp
  SizeTable.cpp
  Sources.cpp
  LINK DiecastConversion DiecastArtifact DiecastCheckpoint)

set_source_files_properties(NativeCode.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")
set_source_files_properties(DeviceCode.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_CUDA_ROOT="${DIECAST_CUDA_ROOT}")

# The reference pages; a test fails if those under docs/ differ.
diecast_tablegen(DiecastPipelines Dialect/IR/Ops.td docs/dialect.md -gen-dialect-doc)
diecast_tablegen(DiecastPipelines Dialect/Transforms/Passes.td docs/passes.md -gen-pass-doc)
diecast_tablegen(DiecastPipelines Conversion/Passes.td docs/lowerings.md -gen-pass-doc)
