diecast_add_unit_test(ArtifactTests ArtifactTest.cpp ManifestTest.cpp
  LINK DiecastArtifact DiecastTesting)
target_compile_definitions(ArtifactTests PRIVATE
  DIECAST_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/")
