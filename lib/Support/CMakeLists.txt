diecast_add_library(DiecastSupport
  Access.cpp
  Files.cpp
  Folders.cpp
  Memory.cpp
  MemoryFile.cpp
  Spelling.cpp
  Temporaries.cpp
  Text.cpp)

find_package(nlohmann_json 3.11 REQUIRED)
diecast_add_library(DiecastJson Json.cpp
  LINK DiecastSupport nlohmann_json::nlohmann_json)

if(DIECAST_BUILD_RUNTIME)
  diecast_add_library(DiecastThreads ThreadPool.cpp LINK DiecastSupport)
  # ThreadPool.cpp says why it is this OpenMP runtime.
  target_link_libraries(DiecastThreads PRIVATE -l:libgomp.so.1)
endif()
