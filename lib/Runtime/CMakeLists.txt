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
  Weights/Find.cpp Weights/GpuEncoder.cpp Weights/GpuLoader.cpp
  Weights/Replace.cpp Weights/Save.cpp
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

# The kernels that encode weights are plain C++, which the build's own compiler
# turns into PTX that every target's GPU can load.
set(ptx ${CMAKE_CURRENT_BINARY_DIR}/generated/Runtime/Weights/Kernels.ptx)
cmake_path(GET ptx PARENT_PATH ptx_folder)
file(MAKE_DIRECTORY ${ptx_folder})
add_custom_command(OUTPUT ${ptx} ${ptx}.inc
  COMMAND ${CMAKE_CXX_COMPILER} --target=nvptx64-nvidia-cuda -march=sm_80
    --cuda-feature=+ptx70 -std=c++20 -O2 -ffreestanding -nostdlibinc -nogpulib
    -ffp-contract=off -fno-jump-tables
    -Wall -Wextra -Wno-unknown-cuda-version $<$<BOOL:${DIECAST_WERROR}>:-Werror>
    -I ${PROJECT_SOURCE_DIR}/lib -MD -MF ${ptx}.d -S -o ${ptx}
    ${CMAKE_CURRENT_SOURCE_DIR}/Weights/Kernels.cpp
  COMMAND ${CMAKE_COMMAND} -DFROM=${ptx} -DTO=${ptx}.inc
    -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  DEPENDS Weights/Kernels.cpp DEPFILE ${ptx}.d COMMAND_EXPAND_LISTS VERBATIM)
target_sources(DiecastRuntime PRIVATE ${ptx}.inc)
set_source_files_properties(Weights/GpuEncoder.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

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
