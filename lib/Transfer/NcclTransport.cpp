// Transfers by NCCL's broadcast, through a buffer on each process's GPU.

#include "Runtime/Cuda/Communicator.h"
#include "Runtime/Watchdog.h"
#include "Transfer/Meeting.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#include <array>
#include <bit>

namespace diecast::transfer {
namespace {

/// The most of a GPU's memory that a transfer takes.
constexpr int64_t partBytes = 64 << 20;
/// No kernel runs, so any chip serves.
constexpr int simulatedCapability = 80;

class NcclTransport final : public Transport {
public:
  NcclTransport(const Party &party, const std::filesystem::path &folder,
                int ordinal, bool simulate)
      : Transport(party), bell(absolute(folder) / ".diecast-begun"),
        driver(simulate, party.getSize(), simulatedCapability),
        device(driver, simulate ? party.rank : ordinal),
        stream(device.createStream()), buffer(device, "a weight transfer"),
        nccl(cuda::loadNccl(driver)) {
    nccl::UniqueId id{};
    if (party.rank == 0)
      check(nccl.ncclGetUniqueId(&id), "start NCCL");
    Meeting meeting =
        meet(folder, party, party.getSize(), {id.internal, sizeof id.internal});
    meetingId = meeting.id;
    meeting.cards[0].copy(id.internal, sizeof id.internal);
    Watchdog watchdog(party.timeout, "join NCCL");
    check(nccl.ncclCommInitRank(&comm, party.getSize(), id, party.rank),
          "join NCCL");
  }

  /// Nothing is in flight, and unlike destroying, this waits for no peer.
  ~NcclTransport() override { abort(); }

  /// A broadcast that waited for the senders would occupy the GPU, and block
  /// whatever synchronises with it, so a file announces each transfer.
  bool awaitTransfer(double seconds) override {
    return waitUntil(seconds,
                     [&] { return readIfThere(bell) == getAnnouncement(); });
  }

  void begin(int64_t) override {
    if (party.rank == 0)
      writeFile(bell, getAnnouncement());
    ++numBegun;
  }

  void playRound(Audience audience, Bytes &message, const Take &take) override {
    device.select();
    bool hears = party.hears(party.rank, audience);
    for (int64_t sender = 0; sender < party.senders; ++sender) {
      bool isOwn = sender == party.rank;
      Bytes &bytes = isOwn ? message : incoming;
      std::array<int64_t, 2> frame{std::ssize(bytes), 0};
      std::span<std::byte> header = std::as_writable_bytes(std::span(frame));
      seal(header);
      broadcast(sender, header.data(), std::ssize(header));
      if (!isIntact(header))
        throw Error(concat("the size of a message from sender ", sender,
                           " does not match its checksum"));
      int64_t size = frame[0];
      if (hears)
        bytes.resize(size);
      for (int64_t at = 0; at < size; at += partBytes)
        broadcast(sender, isOwn || hears ? &bytes[at] : nullptr,
                  std::min(size - at, partBytes));
      if (hears)
        take(sender, bytes);
    }
  }

private:
  std::string getAnnouncement() const {
    return concat(meetingId, " ", numBegun);
  }

  void check(nccl::Result result, const char *action) const {
    cuda::checkNccl(nccl, driver, result, action);
  }

  void abort() {
    if (comm)
      device.getDeleter(nccl.ncclCommAbort)(comm);
    comm = nullptr;
  }

  void await() {
    CUresult result = CUDA_SUCCESS;
    bool hasEnded = waitUntil(
        party.timeout,
        [&] {
          result = driver.cuStreamQuery(stream.get());
          return result != CUDA_ERROR_NOT_READY;
        },
        /*longestPause=*/1e-3);
    if (!hasEnded) {
      abort();
      // NCCL does not tell which one is missing.
      throw party.timeOut("another process in a broadcast");
    }
    driver.check(result, "broadcast weights");
  }

  /// With no `host` memory, this process takes part but keeps nothing.
  void broadcast(int64_t root, std::byte *host, int64_t size) {
    buffer.reserve(std::bit_ceil(uint64_t(size)));
    if (root == party.rank)
      driver.check(
          driver.cuMemcpyHtoDAsync(buffer.get(), host, size, stream.get()),
          "copy weights to the GPU");
    auto *address = std::bit_cast<void *>(buffer.get());
    check(nccl.ncclBroadcast(address, address, size, nccl::DataType::Uint8,
                             root, comm, stream.get()),
          "start a broadcast");
    // A copy to pageable memory would block, with no time-out, until this ends.
    await();
    if (root == party.rank || !host)
      return;
    driver.check(
        driver.cuMemcpyDtoHAsync(host, buffer.get(), size, stream.get()),
        "copy weights from the GPU");
    driver.check(driver.cuStreamSynchronize(stream.get()),
                 "copy weights from the GPU");
  }

  std::filesystem::path bell;
  uint64_t meetingId = 0;
  int64_t numBegun = 0;
  Bytes incoming;

  cuda::Driver driver;
  cuda::Device device;
  cuda::Owned<CUstream> stream;
  cuda::DeviceMemory buffer;
  nccl::Functions nccl;
  nccl::Comm comm = nullptr;
};

} // namespace

std::unique_ptr<Transport> openNccl(const Party &party,
                                    const std::filesystem::path &folder,
                                    int device, bool simulate) {
  return std::make_unique<NcclTransport>(party, folder, device, simulate);
}

} // namespace diecast::transfer
