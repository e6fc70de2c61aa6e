diecast_add_library(DiecastTransfer
  Endpoint.cpp
  FileTransport.cpp
  Links.cpp
  Message.cpp
  MpiLinks.cpp
  NcclTransport.cpp
  Piece.cpp
  PieceEncoder.cpp
  Protocol.cpp
  Receiver.cpp
  Rendezvous.cpp
  Sender.cpp
  Transport.cpp
  LINK DiecastCheckpoint DiecastDistributed)
target_link_libraries(DiecastTransfer PRIVATE DiecastCUDAHeaders)
target_include_directories(DiecastTransfer SYSTEM PRIVATE
  ${DIECAST_MPI_INCLUDE_DIR} ${DIECAST_XXHASH_INCLUDE_DIR})
