diecast_add_library(DiecastCheckpoint
  Config.cpp Experts.cpp Find.cpp Names.cpp Open.cpp Safetensors.cpp
  SavedTensor.cpp Scales.cpp
  LINK DiecastNumerics)
target_link_libraries(DiecastCheckpoint PRIVATE DiecastJson)
