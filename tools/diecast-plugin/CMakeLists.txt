add_library(DiecastPlugin MODULE Plugin.cpp)
diecast_configure_target(DiecastPlugin)
target_link_libraries(DiecastPlugin PRIVATE DiecastPipelines)
target_compile_definitions(DiecastPlugin PRIVATE
  DIECAST_VERSION="${PROJECT_VERSION}")
set_target_properties(DiecastPlugin PROPERTIES PREFIX "")
