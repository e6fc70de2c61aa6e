# The compiler needs the manifest, and none of the transports.
diecast_add_library(DiecastManifest Manifest.cpp ManifestJson.cpp
  LINK DiecastNumerics)
target_link_libraries(DiecastManifest PRIVATE DiecastJson)
