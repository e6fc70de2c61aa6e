diecast_add_mlir_library(DiecastConversion
  FloatBits.cpp
  ToCPU/Arithmetic.cpp
  ToCPU/KernelABI.cpp
  ToCPU/SharedLoops.cpp
  ToCPU/ToCPU.cpp
  ToLinalg/ToLinalg.cpp
  LINK DiecastTransforms)

diecast_tablegen(DiecastConversion Conversion/Passes.td
  diecast/Conversion/Passes.h.inc -gen-pass-decls -name Conversion)
