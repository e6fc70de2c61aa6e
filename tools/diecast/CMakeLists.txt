diecast_add_executable(diecast
  Commands.cpp
  ConvertCommand.cpp
  Destinations.cpp
  Main.cpp
  ManifestCommand.cpp
  ProgressBar.cpp
  Source.cpp
  LINK DiecastCheckpointWriter DiecastPipelines DiecastReport DiecastRuntime)
target_compile_definitions(diecast PRIVATE DIECAST_VERSION="${PROJECT_VERSION}")
diecast_use_simulator(diecast)
