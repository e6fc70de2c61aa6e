diecast_add_library(DiecastCheckpoint
  Config.cpp Dequantize.cpp Experts.cpp Find.cpp Names.cpp Open.cpp
  Safetensors.cpp SavedTensor.cpp Scales.cpp Schemes.cpp Unused.cpp
  ValueIndex.cpp
  LINK DiecastNumerics)
target_link_libraries(DiecastCheckpoint PRIVATE DiecastJson)
