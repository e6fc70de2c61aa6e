diecast_add_mlir_library(DiecastConversion
  Arithmetic.cpp
  Expansions.cpp
  FloatBits.cpp
  Kernels.cpp
  ToCPU/Arithmetic.cpp
  ToCPU/KernelABI.cpp
  ToCPU/SharedLoops.cpp
  ToCPU/ToCPU.cpp
  ToGPU/Attention/Attention.cpp
  ToGPU/Attention/Join.cpp
  ToGPU/Attention/Lowering.cpp
  ToGPU/Attention/Masks.cpp
  ToGPU/Attention/PaddedTile.cpp
  ToGPU/Attention/Products.cpp
  ToGPU/Attention/QueryBlock.cpp
  ToGPU/Attention/Softmax.cpp
  ToGPU/Attention/Tiling.cpp
  ToGPU/Decode.cpp
  ToGPU/Dispatch/Dispatch.cpp
  ToGPU/Dispatch/Grid.cpp
  ToGPU/Dispatch/Iterations.cpp
  ToGPU/Dispatch/Launch.cpp
  ToGPU/Dispatch/Lockstep.cpp
  ToGPU/Dispatch/Nest.cpp
  ToGPU/Dispatch/Reduction.cpp
  ToGPU/Dispatch/Scratch.cpp
  ToGPU/Dispatch/Space.cpp
  ToGPU/Emit/Collectives.cpp
  ToGPU/Emit/Emitter.cpp
  ToGPU/Emit/Kernel.cpp
  ToGPU/Emit/KernelABI.cpp
  ToGPU/Emit/ShardTable.cpp
  ToGPU/Emit/SharedTile.cpp
  ToGPU/Emit/StepBuilder.cpp
  ToGPU/Emit/Widen.cpp
  ToGPU/Gemm/Block.cpp
  ToGPU/Gemm/Epilogue.cpp
  ToGPU/Gemm/Fragments.cpp
  ToGPU/Gemm/Launch.cpp
  ToGPU/Gemm/Lowering.cpp
  ToGPU/Gemm/Pipelined.cpp
  ToGPU/Gemm/Routes.cpp
  ToGPU/Gemm/Tiling.cpp
  ToGPU/Gemm/Weight.cpp
  ToGPU/LoweredTarget.cpp
  ToGPU/NVIDIA/Hopper.cpp
  ToGPU/NVIDIA/Producer.cpp
  ToGPU/NVIDIA/TargetInfo.cpp
  ToGPU/NVIDIA/Toolchain.cpp
  ToGPU/NVIDIA/WarpgroupGemm.cpp
  ToGPU/Steps.cpp
  ToGPU/ToGPU.cpp
  ToHost/Arguments.cpp
  ToHost/Bufferize.cpp
  ToHost/Collectives.cpp
  ToHost/CpuProduct.cpp
  ToHost/Decoding.cpp
  ToHost/Decompose.cpp
  ToHost/GpuProduct.cpp
  ToHost/Products.cpp
  ToHost/Request.cpp
  ToHost/Symbols.cpp
  ToHost/ToHost.cpp
  ToHost/Weight.cpp
  ToLinalg/EncodeConstant.cpp
  ToLinalg/LayOutScales.cpp
  ToLinalg/Leave.cpp
  ToLinalg/Planes.cpp
  ToLinalg/ToLinalg.cpp
  LINK DiecastTransforms DiecastArtifact)

set_source_files_properties(ToGPU/NVIDIA/Toolchain.cpp PROPERTIES
  COMPILE_DEFINITIONS DIECAST_CUDA_ROOT="${DIECAST_CUDA_ROOT}")
diecast_refuse_vendor_names(DiecastConversion)

diecast_tablegen(DiecastConversion Conversion/Passes.td
  diecast/Conversion/Passes.h.inc -gen-pass-decls -name Conversion)
