diecast_add_mlir_library(DiecastTarget
  Backend.cpp
  BufferTable.cpp
  CheckSteps.cpp
  DeviceCode.cpp
  ExportSchedule.cpp
  Manifest.cpp
  NativeCode.cpp
  PackConstants.cpp
  ParameterTable.cpp
  SizeTable.cpp
  StepTable.cpp
  LINK DiecastConversion DiecastArtifact DiecastCheckpoint)

set_source_files_properties(NativeCode.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")
diecast_refuse_vendor_names(DiecastTarget)
