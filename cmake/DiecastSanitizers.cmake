# The flags of a build with AddressSanitizer and UndefinedBehaviorSanitizer.

function(diecast_sanitize name)
  set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(${name} PRIVATE ${checks} -gline-tables-only)
  target_compile_definitions(${name} PRIVATE _GLIBCXX_ASSERTIONS)
  # A shared runtime, since our shared libraries allow no undefined symbol.
  target_link_options(${name} PRIVATE ${checks} -shared-libsan
    LINKER:-rpath,${sanitizer_runtime})
endfunction()

execute_process(COMMAND ${CMAKE_CXX_COMPILER}
  -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
  OUTPUT_VARIABLE sanitizer_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT IS_ABSOLUTE "${sanitizer_runtime}")
  message(FATAL_ERROR "DIECAST_SANITIZE needs clang's runtime libraries. "
    "On Debian, install libclang-rt-22-dev.")
endif()
cmake_path(GET sanitizer_runtime PARENT_PATH sanitizer_runtime)
