# What `cmake --install` copies, and the package that find_package(Diecast) reads.

include(CMakePackageConfigHelpers)

# Appends to `result` the project's own targets that `target` needs, and itself.
function(diecast_collect_targets result target)
  string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" target "${target}")
  if(NOT target MATCHES "^Diecast" OR target IN_LIST ${result})
    return()
  endif()
  list(APPEND ${result} ${target})
  get_target_property(needed ${target} INTERFACE_LINK_LIBRARIES)
  foreach(each IN LISTS needed)
    diecast_collect_targets(${result} "${each}")
  endforeach()
  return(PROPAGATE ${result})
endfunction()

set(parts Pipelines Report CompilerC)
set(programs diecast-lsp-server diecast-opt DiecastPlugin)
if(DIECAST_BUILD_RUNTIME)
  list(APPEND parts Runtime RuntimeC GemmC HostRuntime)
  list(APPEND programs diecast DiecastSimulator)
endif()
set(libraries "")
foreach(name IN LISTS parts)
  diecast_collect_targets(libraries Diecast${name})
endforeach()

foreach(target IN LISTS libraries programs)
  string(REGEX REPLACE "^Diecast" "" name ${target})
  # The distribution keeps MLIR's library outside the loader's path. A path that
  # changes on installing would be padded with colons, which name the working
  # folder.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name}
    INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  # Folders of this machine are for the build alone; DiecastConfig.cmake gives
  # users MLIR's.
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_target_property(folders ${target} ${property})
    if(folders)
      set_property(TARGET ${target} PROPERTY ${property} "$<BUILD_INTERFACE:${folders}>")
    endif()
  endforeach()
endforeach()
set_property(TARGET DiecastJson PROPERTY INTERFACE_LINK_LIBRARIES
  DiecastSupport $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The folders are fixed: programs find the simulator in ../lib.
install(TARGETS ${libraries} ${programs} EXPORT Diecast
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib
  INCLUDES DESTINATION include)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/diecast DESTINATION include
  FILES_MATCHING PATTERN "*.h.inc")
install(DIRECTORY presets DESTINATION share/diecast)
install(FILES LICENSE docs/policy.schema.json DESTINATION share/diecast)

install(EXPORT Diecast NAMESPACE Diecast:: FILE DiecastTargets.cmake
  DESTINATION lib/cmake/Diecast)
configure_file(cmake/DiecastConfig.cmake.in package/DiecastConfig.cmake @ONLY)
write_basic_package_version_file(package/DiecastConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION lib/cmake/Diecast)

# Builds all that is installed, and no test.
add_custom_target(installable)
add_dependencies(installable ${libraries} ${programs})
