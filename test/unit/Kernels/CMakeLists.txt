find_path(DIECAST_SIMDE_INCLUDE_DIR simde/x86/avx512.h REQUIRED)

diecast_add_unit_test(KernelsTests
  ConversionTest.cpp
  EmulatedAvx512.cpp
  GemmTest.cpp
  MergedGemmTest.cpp
  Reference.cpp
  Runner.cpp
  LINK DiecastCPUKernels DiecastUpstreamLLVM)
target_include_directories(KernelsTests SYSTEM PRIVATE ${DIECAST_SIMDE_INCLUDE_DIR})
# The emulation passes 512-bit vectors without AVX-512, but only within its file.
set_source_files_properties(EmulatedAvx512.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
diecast_allow_private_headers(KernelsTests kernels/cpu)
