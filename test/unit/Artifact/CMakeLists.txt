diecast_add_unit_test(ArtifactTests ArtifactTest.cpp
  LINK DiecastArtifact DiecastTesting)
