diecast_add_library(DiecastCUDA Device.cpp Driver.cpp
  LINK DiecastArtifact ${CMAKE_DL_LIBS})
target_link_libraries(DiecastCUDA PRIVATE DiecastCUDAHeaders)
