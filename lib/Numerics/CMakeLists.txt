diecast_add_library(DiecastNumerics
  Codec.cpp DType.cpp Format.cpp MatrixScales.cpp ShardLayout.cpp Tensor.cpp
  LINK DiecastSupport)
