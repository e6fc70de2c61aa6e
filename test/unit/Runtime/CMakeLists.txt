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
  Builder.cpp JobTest.cpp LoadingTest.cpp PlanningTest.cpp SessionTest.cpp
  TinyModel.cpp
  LINK DiecastRuntime DiecastTesting)
add_dependencies(RuntimeTests RuntimeTestKernels RuntimeTestRank)
target_compile_definitions(RuntimeTests PRIVATE
  DIECAST_MPIRUN="${DIECAST_MPIRUN}"
  DIECAST_TEST_KERNELS="$<TARGET_FILE:RuntimeTestKernels>"
  DIECAST_TEST_RANK="$<TARGET_FILE:RuntimeTestRank>")
