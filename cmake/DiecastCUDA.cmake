# Finds the parts of CUDA that the build needs. Nothing links to them.

function(diecast_check_cuda_root result folder)
  file(STRINGS ${folder}/include/cuda.h version
    REGEX "^#define CUDA_VERSION 1[3-9][0-9][0-9][0-9]$")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(DIECAST_CUDA_DIR "" CACHE PATH "A CUDA toolkit, or NVIDIA's wheels unpacked")
# The last is where tools/dev puts the wheels' files.
find_path(DIECAST_CUDA_ROOT include/cuda.h NO_DEFAULT_PATH
  VALIDATOR diecast_check_cuda_root
  PATHS ${DIECAST_CUDA_DIR} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /usr
        ${PROJECT_SOURCE_DIR}/build/cuda)
if(NOT DIECAST_BUILD_RUNTIME)
  # The compiler looks for ptxas and libdevice when it runs.
  if(NOT DIECAST_CUDA_ROOT)
    set(DIECAST_CUDA_ROOT /usr/local/cuda)
  endif()
  return()
endif()
if(NOT DIECAST_CUDA_ROOT)
  message(FATAL_ERROR
    "Diecast needs CUDA 13, and found no include/cuda.h of it. Build with "
    "tools/dev, which downloads what is needed, or set DIECAST_CUDA_DIR to a "
    "toolkit.")
endif()

add_library(DiecastCUDAHeaders INTERFACE)
target_include_directories(DiecastCUDAHeaders SYSTEM INTERFACE
  ${DIECAST_CUDA_ROOT}/include)
