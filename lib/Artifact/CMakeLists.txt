find_path(DIECAST_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

diecast_add_library(DiecastArtifact
  Artifact.cpp Fingerprint.cpp GpuTarget.cpp
  Manifest.cpp ManifestJson.cpp Origin.cpp
  Schedule.cpp ScheduleJson.cpp Upgrade.cpp
  Verify.cpp VerifyOperands.cpp VerifyTables.cpp
  LINK DiecastNumerics)
target_link_libraries(DiecastArtifact PRIVATE DiecastJson)
target_include_directories(DiecastArtifact SYSTEM PRIVATE
  ${DIECAST_XXHASH_INCLUDE_DIR})
