diecast_add_library(DiecastNumerics
  Avx2.cpp
  Codec.cpp
  DType.cpp
  EncodeWhole.cpp
  Encoding.cpp
  Format.cpp
  Losses.cpp
  MatrixScales.cpp
  Maxima.cpp
  RowEncoder.cpp
  ScaleLayout.cpp
  ShardLayout.cpp
  Tensor.cpp
  LINK DiecastSupport)
