diecast_add_library(DiecastRuntime
  Agreement.cpp
  Backend.cpp
  Inputs.cpp
  Job.cpp
  Session.cpp
  Stats.cpp
  CPU/Buffers.cpp
  CPU/Contraction.cpp
  CPU/CpuBackend.cpp
  CPU/CpuPlan.cpp
  CPU/Epilogue.cpp
  CPU/Executor.cpp
  CPU/ExpertContraction.cpp
  CPU/KernelLibrary.cpp
  CPU/MergedContraction.cpp
  CPU/Processor.cpp
  CUDA/CallerTensors.cpp
  CUDA/Communicator.cpp
  CUDA/CudaBackend.cpp
  CUDA/Fabric.cpp
  CUDA/GatherStream.cpp
  CUDA/Gathers.cpp
  CUDA/GpuExecutor.cpp
  CUDA/GpuPlan.cpp
  CUDA/Launcher.cpp
  CUDA/OwnKernels.cpp
  CUDA/Pointers.cpp
  CUDA/Program.cpp
  CUDA/Reducer.cpp
  CUDA/RunStatus.cpp
  CUDA/Tables.cpp
  CUDA/UpdateKernel.cpp
  Plan/Aliasing.cpp
  Plan/Arena.cpp
  Plan/Dataflow.cpp
  Plan/Layouts.cpp
  Plan/Plan.cpp
  Plan/Sizes.cpp
  Training/GpuGradients.cpp
  Training/GpuMasters.cpp
  Training/Gradients.cpp
  Training/Masters.cpp
  Training/Mean.cpp
  Training/OutputGradients.cpp
  Training/Passes.cpp
  Training/TrainingKernels.cpp
  Weights/EncodingKernels.cpp
  Weights/Find.cpp
  Weights/GatheredScales.cpp
  Weights/GpuEncoder.cpp
  Weights/GpuLoader.cpp
  Weights/Loader.cpp
  Weights/MarkTensors.cpp
  Weights/MasterEncoder.cpp
  Weights/ParameterEncoder.cpp
  Weights/ParameterSource.cpp
  Weights/Replace.cpp
  Weights/Save.cpp
  Weights/Weights.cpp
  LINK DiecastArtifact DiecastCheckpoint DiecastCPUKernels DiecastDistributed)
target_link_libraries(DiecastRuntime PRIVATE DiecastCUDAHeaders)

# The kernels that encode weights and serve training are plain C++, which the
# build's own compiler turns into PTX that every target's GPU can load.
foreach(part Training Weights)
  set(ptx ${CMAKE_CURRENT_BINARY_DIR}/generated/Runtime/${part}/Kernels.ptx)
  cmake_path(GET ptx PARENT_PATH ptx_folder)
  file(MAKE_DIRECTORY ${ptx_folder})
  add_custom_command(OUTPUT ${ptx} ${ptx}.inc
    COMMAND ${CMAKE_CXX_COMPILER} --target=nvptx64-nvidia-cuda -march=sm_80
      --cuda-feature=+ptx70 -std=c++20 -O2 -ffreestanding -nostdlibinc
      -nogpulib -ffp-contract=off -fno-jump-tables
      -Wall -Wextra -Wno-unknown-cuda-version
      $<$<BOOL:${DIECAST_WERROR}>:-Werror>
      -I ${PROJECT_SOURCE_DIR}/include -I ${CMAKE_CURRENT_SOURCE_DIR}
      -MD -MF ${ptx}.d -S -o ${ptx}
      ${CMAKE_CURRENT_SOURCE_DIR}/${part}/Kernels.cpp
    COMMAND ${CMAKE_COMMAND} -DFROM=${ptx} -DTO=${ptx}.inc
      -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
    DEPENDS ${part}/Kernels.cpp DEPFILE ${ptx}.d
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(DiecastRuntime PRIVATE ${ptx}.inc)
endforeach()
set_source_files_properties(
  Training/TrainingKernels.cpp Weights/EncodingKernels.cpp PROPERTIES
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
