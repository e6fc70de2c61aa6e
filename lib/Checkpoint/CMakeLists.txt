diecast_add_library(DiecastCheckpoint Find.cpp Open.cpp Safetensors.cpp
  LINK DiecastNumerics)
target_link_libraries(DiecastCheckpoint PRIVATE DiecastJson)
