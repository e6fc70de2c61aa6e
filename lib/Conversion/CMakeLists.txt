diecast_add_mlir_library(DiecastConversion
  Arithmetic.cpp
  FloatBits.cpp
  Kernels.cpp
  ToCPU/Arithmetic.cpp
  ToCPU/KernelABI.cpp
  ToCPU/SharedLoops.cpp
  ToCPU/ToCPU.cpp
  ToGPU/Activation.cpp
  ToGPU/Decode.cpp
  ToGPU/Dispatch.cpp
  ToGPU/DispatchLaunch.cpp
  ToGPU/DispatchNest.cpp
  ToGPU/DispatchReduction.cpp
  ToGPU/DispatchScratch.cpp
  ToGPU/DispatchSpace.cpp
  ToGPU/Emitter.cpp
  ToGPU/Epilogue.cpp
  ToGPU/Fragments.cpp
  ToGPU/GemmBlock.cpp
  ToGPU/Hopper.cpp
  ToGPU/Kernel.cpp
  ToGPU/KernelABI.cpp
  ToGPU/PipelinedGemm.cpp
  ToGPU/Routes.cpp
  ToGPU/ShardTable.cpp
  ToGPU/SharedTile.cpp
  ToGPU/SpecialisedGemm.cpp
  ToGPU/Steps.cpp
  ToGPU/Tiling.cpp
  ToGPU/ToGPU.cpp
  ToGPU/Widen.cpp
  ToLinalg/EncodeConstant.cpp
  ToLinalg/LayOutScales.cpp
  ToLinalg/ToLinalg.cpp
  LINK DiecastTransforms)

diecast_tablegen(DiecastConversion Conversion/Passes.td
  diecast/Conversion/Passes.h.inc -gen-pass-decls -name Conversion)
