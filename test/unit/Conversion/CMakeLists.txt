diecast_add_unit_test(ConversionTests GpuFormatsTest.cpp LINK DiecastPipelines)
diecast_use_precompiled_header(ConversionTests)
# As the header was precompiled.
target_compile_options(ConversionTests PRIVATE -fPIC $<$<CONFIG:Release>:-O1>)
