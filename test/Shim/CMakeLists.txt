# Has the simulator's name, so that LD_LIBRARY_PATH puts it in its place.

add_library(DiecastSimulatorShim MODULE Shim.cpp)
diecast_configure_target(DiecastSimulatorShim)
set_target_properties(DiecastSimulatorShim PROPERTIES
  OUTPUT_NAME DiecastSimulator
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/shim)
# dlsym searches a library's dependencies, which forwards every other call. The
# simulator has no soname, so it is needed by its path.
set(simulator $<TARGET_FILE:DiecastSimulator>)
add_dependencies(DiecastSimulatorShim DiecastSimulator)
target_link_libraries(DiecastSimulatorShim PRIVATE DiecastCUDAHeaders)
target_link_options(DiecastSimulatorShim PRIVATE
  LINKER:--no-as-needed ${simulator})
target_compile_definitions(DiecastSimulatorShim PRIVATE
  DIECAST_SIMULATOR="${simulator}")
