find_package(Threads REQUIRED)
diecast_add_library(DiecastConvert
  Companions.cpp ConfigKeys.cpp Convention.cpp Convert.cpp EarlierOutput.cpp
  Encoder.cpp Extras.cpp Layout.cpp OutputFolder.cpp SizedFile.cpp Tasks.cpp
  Workspace.cpp
  LINK DiecastArtifact DiecastCheckpoint)
target_link_libraries(DiecastConvert PRIVATE DiecastJson Threads::Threads)
target_include_directories(DiecastConvert SYSTEM PRIVATE
  ${DIECAST_XXHASH_INCLUDE_DIR})
