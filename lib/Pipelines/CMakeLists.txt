diecast_add_mlir_library(DiecastPipelines
  Compile.cpp
  ExportSchedule.cpp
  NativeCode.cpp
  Pipelines.cpp
  SizeTable.cpp
  LINK DiecastConversion DiecastArtifact)

set_source_files_properties(NativeCode.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")
