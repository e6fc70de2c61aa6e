diecast_add_mlir_library(DiecastTransforms
  ApplyPolicy.cpp
  Attention.cpp
  Backward.cpp
  Builders.cpp
  Constants.cpp
  Contraction.cpp
  FormAttention.cpp
  FormUpdates.cpp
  Fuse.cpp
  FuseGemm.cpp
  FuseLookup.cpp
  Gathers.cpp
  GemmForm.cpp
  Generics.cpp
  Gradients.cpp
  Groups.cpp
  Guards.cpp
  Import.cpp
  IndirectWeights.cpp
  InPlace.cpp
  InputCheck.cpp
  LayerwiseCast.cpp
  LongSums.cpp
  Matmuls.cpp
  Normalize.cpp
  Outline.cpp
  Picks.cpp
  Program.cpp
  Reductions.cpp
  Schedule.cpp
  Schedule/Flatten.cpp
  Schedule/InlineReads.cpp
  Schedule/Masks.cpp
  Schedule/MergeDispatches.cpp
  Schedule/MergeGemms.cpp
  Schedule/Nests.cpp
  Shard.cpp
  Sizes.cpp
  Softmax.cpp
  Units.cpp
  Uses.cpp
  Views.cpp
  WideValues.cpp
  LINK DiecastDialect DiecastPolicy)

diecast_tablegen(DiecastTransforms Dialect/Transforms/Passes.td
  diecast/Dialect/Transforms/Passes.h.inc -gen-pass-decls -name Transforms)
