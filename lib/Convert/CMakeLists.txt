find_package(Threads REQUIRED)
diecast_add_library(DiecastConvert
  Convention.cpp Convert.cpp Encoder.cpp Layout.cpp OutputFolder.cpp SizedFile.cpp
  Tasks.cpp
  LINK DiecastArtifact DiecastCheckpoint)
target_link_libraries(DiecastConvert PRIVATE DiecastJson Threads::Threads)
