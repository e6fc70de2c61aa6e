diecast_add_library(DiecastNumerics DType.cpp Format.cpp LINK DiecastSupport)
