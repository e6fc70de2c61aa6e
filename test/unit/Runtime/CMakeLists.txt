find_program(DIECAST_MPIRUN NAMES mpirun.openmpi mpirun REQUIRED)

# Like generated code, it links nothing, not even libm.
add_library(RuntimeTestKernels MODULE Kernels.cpp)
diecast_configure_target(RuntimeTestKernels)
target_link_options(RuntimeTestKernels PRIVATE -nostdlib)

add_library(RuntimeTestModels STATIC Builder.cpp TinyModel.cpp Trainee.cpp)
diecast_configure_target(RuntimeTestModels)
target_link_libraries(RuntimeTestModels PUBLIC
  DiecastRuntime DiecastTesting GTest::gmock)
target_compile_definitions(RuntimeTestModels PUBLIC
  DIECAST_TEST_KERNELS="$<TARGET_FILE:RuntimeTestKernels>")

diecast_add_executable(RuntimeTestRank RankMain.cpp LINK DiecastRuntime)
diecast_add_executable(RuntimeTestTrainer TrainerMain.cpp LINK RuntimeTestModels)
diecast_add_executable(RuntimeTestShards ShardsMain.cpp LINK DiecastRuntime)
set_target_properties(RuntimeTestKernels RuntimeTestRank RuntimeTestTrainer
  RuntimeTestShards
  PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

diecast_add_unit_test(RuntimeTests
  ExpertTest.cpp GpuSessionTest.cpp JobTest.cpp LoadingTest.cpp
  MpiTrainingTest.cpp NcclAPITest.cpp PlanningTest.cpp SessionTest.cpp
  BandTest.cpp DataflowTest.cpp MergedGemmTest.cpp ReplanningTest.cpp
  ThreadPoolTest.cpp TrainingTest.cpp
  LINK DiecastCUDAHeaders RuntimeTestModels)
diecast_use_simulator(RuntimeTests)
add_dependencies(RuntimeTests RuntimeTestKernels RuntimeTestRank
  RuntimeTestTrainer)
target_compile_definitions(RuntimeTests PRIVATE
  DIECAST_MPIRUN="${DIECAST_MPIRUN}"
  DIECAST_TEST_TRAINER="$<TARGET_FILE:RuntimeTestTrainer>"
  DIECAST_TEST_RANK="$<TARGET_FILE:RuntimeTestRank>")

# PyTorch brings NVIDIA's wheel of NCCL into the Python environment.
file(GLOB nccl_wheel
  ${PROJECT_BINARY_DIR}/venv/lib/python*/site-packages/nvidia/nccl/include)
find_path(DIECAST_NCCL_INCLUDE_DIR nccl.h
  HINTS ${nccl_wheel} ${DIECAST_CUDA_ROOT}/include)
if(DIECAST_NCCL_INCLUDE_DIR)
  target_include_directories(RuntimeTests SYSTEM PRIVATE
    ${DIECAST_NCCL_INCLUDE_DIR})
  # nccl.h includes these and uses none. They need more of CUDA than we do.
  set_source_files_properties(NcclAPITest.cpp PROPERTIES COMPILE_DEFINITIONS
    "__CUDA_FP16_H__;__CUDA_BF16_H__;__CUDA_FP8_H__")
endif()

diecast_add_unit_test(WeightsTests GpuEncodingTest.cpp ReplacingTest.cpp
  LINK DiecastCUDAHeaders DiecastJson RuntimeTestModels)
diecast_use_simulator(WeightsTests)
diecast_allow_private_headers(RuntimeTests lib/Runtime)
diecast_allow_private_headers(RuntimeTestShards lib/Runtime)
