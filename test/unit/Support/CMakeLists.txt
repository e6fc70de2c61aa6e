add_library(DiecastTesting INTERFACE)
target_include_directories(DiecastTesting INTERFACE ${PROJECT_SOURCE_DIR}/test/unit)
target_link_libraries(DiecastTesting INTERFACE DiecastSupport)
# Optimising assertions costs more time than it saves.
target_compile_options(DiecastTesting INTERFACE -O0)

diecast_add_unit_test(SupportTests SupportTest.cpp LINK DiecastTesting)
