diecast_add_library(DiecastSupport
  Access.cpp Files.cpp Folders.cpp MemoryFile.cpp Spelling.cpp Temporaries.cpp
  Text.cpp)

find_package(nlohmann_json 3.11 REQUIRED)
diecast_add_library(DiecastJson Json.cpp
  LINK DiecastSupport nlohmann_json::nlohmann_json)
