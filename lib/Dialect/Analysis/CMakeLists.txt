diecast_add_mlir_library(DiecastAnalysis
  Attention.cpp
  Backward.cpp
  Builders.cpp
  Contraction.cpp
  Epilogues.cpp
  Flatten.cpp
  Gradients.cpp
  Groups.cpp
  InPlace.cpp
  IndirectWeights.cpp
  Nests.cpp
  Program.cpp
  Sizes.cpp
  Softmax.cpp
  Uses.cpp
  Views.cpp
  LINK DiecastDialect)
