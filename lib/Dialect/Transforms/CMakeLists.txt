file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
diecast_add_mlir_library(DiecastTransforms
  ${sources}
  LINK DiecastAnalysis DiecastPolicy)

diecast_tablegen(DiecastTransforms Dialect/Transforms/Passes.td
  diecast/Dialect/Transforms/Passes.h.inc -gen-pass-decls -name Transforms)
