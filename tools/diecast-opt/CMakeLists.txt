diecast_add_executable(diecast-opt Main.cpp LINK DiecastPipelines)
