// Transfers by NCCL's broadcast, through a buffer on each process's GPU.

#include "diecast/Distributed/Nccl.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Rendezvous.h"

#include <array>
#include <bit>
#include <map>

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
        driver(simulate, ordinal + 1, simulatedCapability),
        device(driver, ordinal), stream(device.createStream()),
        buffer(device, "a weight transfer"), nccl(device, party.timeout) {
    nccl::UniqueId id = party.rank == 0 ? nccl.makeId() : nccl::UniqueId();
    std::string address(id.internal, sizeof id.internal);
    address.append(device.getUuid().bytes, sizeof(CUuuid));
    Rendezvous rendezvous =
        joinRendezvous(folder, party, party.getSize(), address);
    rendezvousId = rendezvous.id;
    checkDevices(rendezvous.addresses);
    rendezvous.addresses[0].copy(id.internal, sizeof id.internal);
    nccl.join(id, party.getSize(), party.rank);
    // NCCL connects inside its first collective, in a call that cannot be given
    // up. Now, unlike at the first transfer, every process is known to be
    // there.
    cuda::Device::Scope scope(device);
    std::byte greeting{};
    broadcast(0, &greeting, 1);
  }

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

  bool hasWayBack() const override { return true; }

  void runRound(Audience audience, Bytes &message, const Take &take) override {
    cuda::Device::Scope scope(device);
    bool hears = party.hears(party.rank, audience);
    for (int64_t speaker = 0; speaker < party.getSize(); ++speaker) {
      if (!party.speaks(speaker, audience))
        continue;
      bool isOwn = speaker == party.rank;
      Bytes &bytes = isOwn ? message : incoming;
      std::array<int64_t, 2> frame{std::ssize(bytes), 0};
      std::span<std::byte> header = std::as_writable_bytes(std::span(frame));
      seal(header);
      broadcast(speaker, header.data(), std::ssize(header));
      if (!isIntact(header))
        throw Error(concat("the size of a message from ",
                           party.getName(speaker),
                           " does not match its checksum"));
      int64_t size = frame[0];
      if (hears)
        bytes.resize(size);
      for (int64_t at = 0; at < size; at += partBytes)
        broadcast(speaker, isOwn || hears ? &bytes[at] : nullptr,
                  std::min(size - at, partBytes));
      if (hears)
        take(speaker, bytes);
    }
  }

private:
  std::string getAnnouncement() const {
    return concat(rendezvousId, " ", numBegun);
  }

  /// NCCL would refuse this too, but only as "invalid usage".
  void checkDevices(const std::vector<std::string> &addresses) const {
    std::map<std::string, int64_t> users;
    for (int64_t rank = 0; rank < party.getSize(); ++rank)
      if (auto [first, isNew] = users.emplace(
              addresses[rank].substr(sizeof(nccl::UniqueId)), rank);
          !isNew)
        throw Error(concat("NCCL needs a GPU for each process, but ",
                           party.getName(first->second), " and ",
                           party.getName(rank),
                           " are on the same one; give each its own device"));
  }

  void startBroadcast(int64_t root, int64_t size) const {
    // A new size can bring another algorithm, for which NCCL connects again.
    Watchdog watchdog(party.timeout, "connect to NCCL");
    std::byte *address = buffer.getPointer();
    nccl.check(nccl.ncclBroadcast(address, address, size, nccl::DataType::Uint8,
                                  root, nccl.getComm(), stream.get()),
               "start a broadcast");
  }

  void await() {
    CUresult result = CUDA_SUCCESS;
    bool hasEnded = waitUntil(
        party.timeout,
        [&] {
          nccl.checkPeers();
          result = driver.cuStreamQuery(stream.get());
          return result != CUDA_ERROR_NOT_READY;
        },
        /*longestPause=*/1e-3);
    // NCCL does not tell which one is missing.
    if (!hasEnded)
      throw party.timeOut("another process in a broadcast");
    driver.check(result, "broadcast weights");
  }

  /// With no `host` memory, this process takes part but keeps nothing.
  void broadcast(int64_t root, std::byte *host, int64_t size) {
    buffer.reserve(std::bit_ceil(uint64_t(size)));
    if (root == party.rank)
      driver.check(
          driver.cuMemcpyHtoDAsync(buffer.get(), host, size, stream.get()),
          "copy weights to the GPU");
    try {
      startBroadcast(root, size);
      // A copy to pageable memory would block, with no time-out, until this
      // ends.
      await();
    } catch (const Error &) {
      nccl.abort();
      throw;
    }
    if (root == party.rank || !host)
      return;
    driver.check(
        driver.cuMemcpyDtoHAsync(host, buffer.get(), size, stream.get()),
        "copy weights from the GPU");
    driver.check(driver.cuStreamSynchronize(stream.get()),
                 "copy weights from the GPU");
  }

  std::filesystem::path bell;
  uint64_t rendezvousId = 0;
  int64_t numBegun = 0;
  Bytes incoming;

  cuda::Driver driver;
  cuda::Device device;
  cuda::Owned<CUstream> stream;
  cuda::DeviceMemory buffer;
  cuda::Nccl nccl;
};

} // namespace

std::unique_ptr<Transport> openNccl(const Party &party,
                                    const std::filesystem::path &folder,
                                    int device, bool simulate) {
  return std::make_unique<NcclTransport>(party, folder, device, simulate);
}

} // namespace diecast::transfer
