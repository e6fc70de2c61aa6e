diecast_add_executable(diecast-opt Main.cpp LINK DiecastPipelines)
target_compile_definitions(diecast-opt PRIVATE
  DIECAST_VERSION="${PROJECT_VERSION}")
