diecast_add_library(DiecastSupport Files.cpp Spelling.cpp Text.cpp)
