diecast_add_library(DiecastCPUKernels Gemm.cpp LINK DiecastNumerics)
target_include_directories(DiecastCPUKernels PUBLIC ${PROJECT_SOURCE_DIR}/kernels)
