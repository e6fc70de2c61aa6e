# Only Open MPI's header is needed: its library is loaded at run time.
find_path(DIECAST_MPI_INCLUDE_DIR mpi.h
  PATH_SUFFIXES openmpi openmpi-${CMAKE_SYSTEM_PROCESSOR} REQUIRED)

diecast_add_library(DiecastDistributed
  Cores.cpp
  Launcher.cpp
  LentWorld.cpp
  LocalWorld.cpp
  Membership.cpp
  Mpi.cpp
  MpiScatter.cpp
  MpiWorld.cpp
  Nccl.cpp
  SharedMemory.cpp
  Watchdog.cpp
  World.cpp
  LINK DiecastCUDA DiecastThreads)
target_link_libraries(DiecastDistributed PRIVATE DiecastCUDAHeaders)
target_include_directories(DiecastDistributed SYSTEM PRIVATE
  ${DIECAST_MPI_INCLUDE_DIR})
