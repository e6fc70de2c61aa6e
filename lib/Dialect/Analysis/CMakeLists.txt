file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
diecast_add_mlir_library(DiecastAnalysis
  ${sources}
  LINK DiecastDialect)
