diecast_add_executable(TransferTestPeer Peer.cpp
  LINK DiecastTesting DiecastTransfer)
diecast_use_simulator(TransferTestPeer)

diecast_add_unit_test(TransferTests FaultTest.cpp SplitTest.cpp
  LINK DiecastTesting DiecastTransfer)
add_dependencies(TransferTests TransferTestPeer)
set_target_properties(TransferTestPeer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
target_compile_definitions(TransferTests PRIVATE
  DIECAST_MPIRUN="${DIECAST_MPIRUN}"
  DIECAST_TEST_PEER="$<TARGET_FILE:TransferTestPeer>")
