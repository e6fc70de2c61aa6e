diecast_add_mlir_library(DiecastReport
  JSON.cpp
  Report.cpp
  Text.cpp
  LINK DiecastTransforms)
