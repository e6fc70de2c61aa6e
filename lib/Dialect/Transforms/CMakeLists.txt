diecast_add_mlir_library(DiecastTransforms
  Cast/LayerwiseCast.cpp
  Cast/Units.cpp
  Cast/WideValues.cpp
  Fuse/Fuse.cpp
  Fuse/FuseGemm.cpp
  Fuse/FuseLookup.cpp
  Fuse/GemmForm.cpp
  Import/Constants.cpp
  Import/Entries.cpp
  Import/Import.cpp
  Import/InputCheck.cpp
  Import/Normalize.cpp
  Import/Picks.cpp
  Import/SharedParameters.cpp
  Policy/ApplyPolicy.cpp
  Policy/Description.cpp
  Policy/Record.cpp
  Schedule/ConvertToGenerics.cpp
  Schedule/FormAttention.cpp
  Schedule/FormMatmuls.cpp
  Schedule/FormUpdates.cpp
  Schedule/FuseElementwise.cpp
  Schedule/Guards.cpp
  Schedule/HoistRoundings.cpp
  Schedule/InlineReads.cpp
  Schedule/InsertGuards.cpp
  Schedule/MaskParts.cpp
  Schedule/MergeDispatches.cpp
  Schedule/MergeGemms.cpp
  Schedule/Outline.cpp
  Schedule/PinRoundings.cpp
  Schedule/RemoveCopies.cpp
  Schedule/RoundInputs.cpp
  Schedule/Schedule.cpp
  Schedule/Simplify.cpp
  Schedule/SimplifyMasks.cpp
  Schedule/WidenLongSums.cpp
  Shard/Gathers.cpp
  Shard/Reductions.cpp
  Shard/Shard.cpp
  LINK DiecastAnalysis DiecastPolicy)

diecast_tablegen(DiecastTransforms Dialect/Transforms/Passes.td
  diecast/Dialect/Transforms/Passes.h.inc -gen-pass-decls -name Transforms)
