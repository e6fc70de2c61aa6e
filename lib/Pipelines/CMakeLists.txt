diecast_add_mlir_library(DiecastPipelines
  ArtifactCache.cpp
  Compile.cpp
  CompileLinear.cpp
  Decide.cpp
  Decisions.cpp
  HostPipeline.cpp
  Lower.cpp
  Pipelines.cpp
  ReadCheckpoint.cpp
  Siblings.cpp
  Sources.cpp
  LINK DiecastTarget DiecastCheckpoint)

# The reference pages; a test fails if those under docs/ differ.
diecast_tablegen(DiecastPipelines Dialect/IR/Ops.td docs/dialect.md -gen-dialect-doc)
diecast_tablegen(DiecastPipelines Dialect/Transforms/Passes.td docs/passes.md -gen-pass-doc)
diecast_tablegen(DiecastPipelines Conversion/Passes.td docs/lowerings.md -gen-pass-doc)
