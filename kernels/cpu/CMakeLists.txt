diecast_add_library(DiecastCPUKernels
  Gemm.cpp
  driver/Attention.cpp
  driver/MergedGemm.cpp
  driver/Multiply.cpp
  driver/PackInput.cpp
  driver/Panels.cpp
  driver/Plan.cpp
  driver/Scales.cpp
  driver/Stream.cpp
  driver/Window.cpp
  simd/Portable.cpp
  LINK DiecastNumerics)

# No -mavx flags: simd/Vector.h says why.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(DiecastCPUKernels PRIVATE simd/Avx2.cpp simd/Avx512Bf16.cpp)
endif()
