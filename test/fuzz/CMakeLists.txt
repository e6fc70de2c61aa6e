# Every build compiles the fuzzers. One with sanitizers links them too, and its
# target `fuzz` runs each from the samples in the folder of its name.
function(diecast_add_fuzzer reader source library)
  set(name fuzz-${reader})
  if(DIECAST_SANITIZE)
    diecast_add_executable(${name} ${source})
    target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
    # libFuzzer would have libstdc++ loaded before a shared runtime.
    target_link_options(${name} PRIVATE -fsanitize=fuzzer -static-libsan)
    add_custom_target(run-${name} USES_TERMINAL
      COMMAND ${CMAKE_COMMAND} -E make_directory ${reader}
      COMMAND ${name} -max_total_time=${DIECAST_FUZZ_SECONDS} -timeout=10
        -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict -print_final_stats=1
        ${reader} ${CMAKE_CURRENT_SOURCE_DIR}/${reader})
    add_dependencies(fuzz run-${name})
  else()
    add_library(${name} OBJECT ${source})
    diecast_configure_target(${name})
  endif()
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

if(DIECAST_SANITIZE)
  set(DIECAST_FUZZ_SECONDS 600 CACHE STRING "How long each fuzzer runs")
  add_custom_target(fuzz)
  # Only the readers report coverage, which would slow the tests of the rest.
  foreach(library DiecastArtifact DiecastCheckpoint DiecastJson DiecastPolicy)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()

diecast_add_fuzzer(manifest ManifestFuzzer.cpp DiecastArtifact)
diecast_add_fuzzer(policy PolicyFuzzer.cpp DiecastPolicy)
diecast_add_fuzzer(safetensors SafetensorsFuzzer.cpp DiecastCheckpoint)
diecast_allow_private_headers(fuzz-policy lib/Policy)
