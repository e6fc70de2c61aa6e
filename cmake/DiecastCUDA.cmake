# Finds the parts of CUDA that the build needs. Nothing links to them.

set(DIECAST_CUDA_DIR "" CACHE PATH "A CUDA toolkit, or NVIDIA's wheels unpacked")
find_path(DIECAST_CUDA_ROOT include/cuda.h NO_DEFAULT_PATH
  PATHS ${DIECAST_CUDA_DIR} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /usr)
if(NOT DIECAST_CUDA_ROOT)
  message(FATAL_ERROR
    "Diecast needs CUDA's headers, and found no include/cuda.h. Build with "
    "tools/dev, which downloads them, or set DIECAST_CUDA_DIR to a toolkit.")
endif()

add_library(DiecastCUDAHeaders INTERFACE)
target_include_directories(DiecastCUDAHeaders SYSTEM INTERFACE
  ${DIECAST_CUDA_ROOT}/include)
