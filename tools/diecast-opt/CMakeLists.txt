diecast_add_executable(diecast-opt Main.cpp LINK DiecastPipelines)
target_compile_definitions(diecast-opt PRIVATE
  DIECAST_VERSION="${PROJECT_VERSION}")
# A host's plugin must share the identities of our types, not have its own.
set_target_properties(diecast-opt PROPERTIES ENABLE_EXPORTS ON)
