set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Page.css)
file(READ Page.css css)
file(CONFIGURE OUTPUT Page.inc CONTENT "R\"css(@css@)css\"" @ONLY)

diecast_add_mlir_library(DiecastReport
  Charts.cpp
  Collectives.cpp
  Fold.cpp
  Gathers.cpp
  HTML.cpp
  JSON.cpp
  Report.cpp
  Shares.cpp
  Tables.cpp
  Text.cpp
  Weights.cpp
  LINK DiecastCheckpoint DiecastTransforms)
set_source_files_properties(HTML.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
