# Only Open MPI's header is needed: its library is loaded at run time.
find_path(DIECAST_MPI_INCLUDE_DIR mpi.h
  PATH_SUFFIXES openmpi openmpi-${CMAKE_SYSTEM_PROCESSOR} REQUIRED)

diecast_add_library(DiecastRuntime
  Agreement.cpp Arena.cpp Backend.cpp Contraction.cpp CpuBackend.cpp CpuPlan.cpp
  ExpertContraction.cpp GatheredScales.cpp Gradients.cpp Inputs.cpp Job.cpp
  KernelLibrary.cpp Loader.cpp LocalWorld.cpp Machine.cpp Masters.cpp
  Maxima.cpp Mean.cpp Membership.cpp Memory.cpp Mpi.cpp MpiScatter.cpp
  MpiWorld.cpp ParameterEncoder.cpp ParameterSource.cpp Plan.cpp Player.cpp
  Session.cpp Sizes.cpp Stats.cpp Team.cpp Watchdog.cpp Weights.cpp World.cpp
  Plan/Aliasing.cpp Plan/Dataflow.cpp Plan/Layouts.cpp
  CPU/Buffers.cpp CPU/Epilogue.cpp CPU/MergedContraction.cpp
  CUDA/GatherStream.cpp CUDA/Gathers.cpp CUDA/Launcher.cpp CUDA/Tables.cpp
  CUDA/UpdateKernel.cpp
  CUDA/CallerTensors.cpp CUDA/Nccl.cpp CUDA/RunStatus.cpp
  CUDA/Communicator.cpp CUDA/CudaBackend.cpp CUDA/Device.cpp CUDA/Driver.cpp
  CUDA/Fabric.cpp CUDA/GpuPlan.cpp CUDA/GpuPlayer.cpp CUDA/Program.cpp
  CUDA/Reducer.cpp
  LINK DiecastArtifact DiecastCheckpoint DiecastCPUKernels DiecastDistributed
  ${CMAKE_DL_LIBS})
target_link_libraries(DiecastRuntime PRIVATE DiecastCUDAHeaders)
target_include_directories(DiecastRuntime SYSTEM PRIVATE
  ${DIECAST_MPI_INCLUDE_DIR})
# Team.cpp says why it is this OpenMP runtime.
target_link_libraries(DiecastRuntime PRIVATE -l:libgomp.so.1)

# Lets a program find the simulator in ../lib. That is a RUNPATH, which comes
# after LD_LIBRARY_PATH, so a test can put another library in its place.
function(diecast_use_simulator name)
  set_property(TARGET ${name} APPEND PROPERTY BUILD_RPATH "$ORIGIN/../lib")
  set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
  target_link_options(${name} PRIVATE LINKER:--enable-new-dtags)
  if(TARGET DiecastSimulator)
    add_dependencies(${name} DiecastSimulator)
  endif()
endfunction()
