add_library(HostDialect MODULE HostDialect.cpp)
diecast_configure_target(HostDialect)
target_link_libraries(HostDialect PRIVATE DiecastDialect)
set_target_properties(HostDialect PROPERTIES PREFIX "")
