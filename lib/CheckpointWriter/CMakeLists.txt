find_package(Threads REQUIRED)
diecast_add_library(DiecastCheckpointWriter
  Companions.cpp ConfigKeys.cpp Convention.cpp Convert.cpp EarlierOutput.cpp
  Encoder.cpp Extras.cpp Layout.cpp OutputFolder.cpp SizedFile.cpp Tasks.cpp
  Workspace.cpp
  LINK DiecastArtifact DiecastCheckpoint)
target_link_libraries(DiecastCheckpointWriter PRIVATE DiecastJson Threads::Threads)
target_include_directories(DiecastCheckpointWriter SYSTEM PRIVATE
  ${DIECAST_XXHASH_INCLUDE_DIR})
