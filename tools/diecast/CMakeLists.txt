diecast_add_executable(diecast
  Commands.cpp
  Main.cpp
  Source.cpp
  LINK DiecastPipelines DiecastReport DiecastRuntime)
target_compile_definitions(diecast PRIVATE DIECAST_VERSION="${PROJECT_VERSION}")
diecast_use_simulator(diecast)
