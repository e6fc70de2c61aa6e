file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
diecast_add_mlir_library(DiecastConversion
  ${sources}
  LINK DiecastTransforms DiecastArtifact)

set_source_files_properties(ToGPU/NVIDIA/Toolchain.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_CUDA_ROOT="${DIECAST_CUDA_ROOT}")
diecast_refuse_vendor_names(DiecastConversion)

diecast_tablegen(DiecastConversion Conversion/Passes.td
  diecast/Conversion/Passes.h.inc -gen-pass-decls -name Conversion)
