find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

diecast_add_executable(diecast-bench GemmBench.cpp ReadBench.cpp
  LINK DiecastCPUKernels OpenMP::OpenMP_CXX benchmark::benchmark)
