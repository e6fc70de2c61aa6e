diecast_add_library(DiecastNumerics
  Codec.cpp DType.cpp Format.cpp Losses.cpp MatrixScales.cpp ShardLayout.cpp
  Tensor.cpp
  LINK DiecastSupport)
