diecast_add_executable(diecast-lsp-server Main.cpp LINK DiecastPipelines)
