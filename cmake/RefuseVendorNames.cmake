# Fails if a source under FOLDER, outside ToGPU/NVIDIA, names NVIDIA's dialect,
# back end or math library, or holds assembly.

file(GLOB_RECURSE sources ${FOLDER}/*.h ${FOLDER}/*.cpp)
list(FILTER sources EXCLUDE REGEX "/ToGPU/NVIDIA/")
foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX
    "NVVM|nvvm|NVPTX|nvptx|PTX_|[Ll]ib[Dd]evice|__nv_|InlineAsm|ToGPU/NVIDIA/")
  if(lines)
    message(FATAL_ERROR "${source} has '${lines}', which only "
      "lib/Conversion/ToGPU/NVIDIA may name. Ask emit::TargetInfo or Toolchain.")
  endif()
endforeach()
