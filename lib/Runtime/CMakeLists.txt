# Only Open MPI's header is needed: its library is loaded at run time.
find_path(DIECAST_MPI_INCLUDE_DIR mpi.h
  PATH_SUFFIXES openmpi openmpi-${CMAKE_SYSTEM_PROCESSOR} REQUIRED)

diecast_add_library(DiecastRuntime
  Arena.cpp Contraction.cpp Inputs.cpp Job.cpp KernelLibrary.cpp Loader.cpp
  LocalWorld.cpp Machine.cpp Memory.cpp Mpi.cpp MpiWorld.cpp
  ParameterEncoder.cpp Plan.cpp Player.cpp Session.cpp Sizes.cpp Weights.cpp
  LINK DiecastArtifact DiecastCheckpoint DiecastCPUKernels ${CMAKE_DL_LIBS})
target_include_directories(DiecastRuntime SYSTEM PRIVATE
  ${DIECAST_MPI_INCLUDE_DIR})
target_compile_options(DiecastRuntime PRIVATE -fopenmp)
target_link_options(DiecastRuntime INTERFACE -fopenmp)
