find_library(DIECAST_RE2 re2 REQUIRED)
find_library(DIECAST_YAML yaml REQUIRED)

# Presets are built in, so that the library needs no installed files.
set(presets "")
foreach(name accelerate bf16-training diffusers fp8-inference rl wan)
  set(path ${PROJECT_SOURCE_DIR}/presets/${name}.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND presets "{\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT Presets.inc CONTENT "@presets@" @ONLY)

diecast_add_library(DiecastPolicy
  Faults.cpp FunctionRules.cpp Hazards.cpp Load.cpp Matcher.cpp Misses.cpp ModuleTree.cpp Overrides.cpp
  Parse.cpp Pattern.cpp Resolve.cpp Ties.cpp Units.cpp Yaml.cpp
  YamlLimits.cpp
  LINK DiecastNumerics DiecastSupport DiecastUpstreamLLVM
       ${DIECAST_RE2} ${DIECAST_YAML})
set_source_files_properties(Load.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
