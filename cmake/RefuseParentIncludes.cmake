# Fails if a source under FOLDER includes a file by a path with `..` in it.

file(GLOB_RECURSE sources ${FOLDER}/*.h ${FOLDER}/*.c ${FOLDER}/*.cpp)
foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX "^ *# *include *[\"<][^\">]*\\.\\./")
  if(lines)
    message(FATAL_ERROR "${source} has ${lines}, which leaves its library. "
      "Move that header to include/diecast, and include it from there.")
  endif()
endforeach()
