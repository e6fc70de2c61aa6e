find_program(DIECAST_MPIRUN NAMES mpirun.openmpi mpirun REQUIRED)

# Like generated code, it links nothing, not even libm.
add_library(RuntimeTestKernels MODULE Kernels.cpp)
diecast_configure_target(RuntimeTestKernels)
target_link_options(RuntimeTestKernels PRIVATE -nostdlib)

diecast_add_executable(RuntimeTestRank RankMain.cpp LINK DiecastRuntime)
set_target_properties(RuntimeTestKernels RuntimeTestRank PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

diecast_add_unit_test(RuntimeTests
  Builder.cpp ExpertTest.cpp GpuSessionTest.cpp JobTest.cpp LoadingTest.cpp
  NcclAPITest.cpp PlanningTest.cpp SessionTest.cpp TinyModel.cpp
  LINK DiecastCUDAHeaders DiecastRuntime DiecastTesting)
diecast_use_simulator(RuntimeTests)
add_dependencies(RuntimeTests RuntimeTestKernels RuntimeTestRank)
target_compile_definitions(RuntimeTests PRIVATE
  DIECAST_MPIRUN="${DIECAST_MPIRUN}"
  DIECAST_TEST_KERNELS="$<TARGET_FILE:RuntimeTestKernels>"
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
