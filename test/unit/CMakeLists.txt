find_package(GTest REQUIRED)

add_subdirectory(Support)
add_subdirectory(Numerics)
add_subdirectory(Kernels)
add_subdirectory(Policy)
add_subdirectory(Artifact)
add_subdirectory(Checkpoint)
add_subdirectory(Runtime)
