diecast_add_unit_test(ArtifactTests ArtifactTest.cpp
  LINK DiecastArtifact DiecastTesting)
target_compile_definitions(ArtifactTests PRIVATE
  DIECAST_VERSION1_SCHEDULE="${CMAKE_CURRENT_SOURCE_DIR}/version1.json")
