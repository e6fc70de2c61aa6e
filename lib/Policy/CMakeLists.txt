find_library(DIECAST_RE2 re2 REQUIRED)
find_library(DIECAST_YAML yaml REQUIRED)

diecast_add_library(DiecastPolicy
  Faults.cpp Matcher.cpp ModuleTree.cpp Parse.cpp Pattern.cpp Resolve.cpp
  Ties.cpp Units.cpp Yaml.cpp
  LINK DiecastNumerics DiecastSupport DiecastUpstreamLLVM
       ${DIECAST_RE2} ${DIECAST_YAML})
