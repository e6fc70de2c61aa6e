find_package(benchmark REQUIRED)

diecast_add_executable(diecast-gpu-kit
  Benchmark.cpp Chain.cpp Device.cpp GemmCheck.cpp Main.cpp ModelCheck.cpp
  Weights.cpp
  LINK DiecastRuntime DiecastCUDAHeaders benchmark::benchmark)
diecast_use_simulator(diecast-gpu-kit)
