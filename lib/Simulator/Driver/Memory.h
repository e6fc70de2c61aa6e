// Allocations, and the address space that all devices share.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_MEMORY_H
#define DIECAST_LIB_SIMULATOR_DRIVER_MEMORY_H

#include "Device.h"
#include "Driver/SharedFile.h"

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace diecast::simulator {

class Allocation {
public:
  enum class Kind : uint8_t {
    Device,
    Variable,
    Imported,
    Pageable,
    Pinned,
    Managed,
    Registered
  };

  /// `device` holds the bytes; `context` is the device whose context made the
  /// allocation. An imported one comes with its file.
  Allocation(Kind kind, int device, int context, uint64_t size,
             std::unique_ptr<SharedFile> imported = nullptr);
  /// Memory whose bytes are the program's own, and count as written.
  Allocation(Kind kind, int device, std::span<std::byte> adopted);
  ~Allocation();

  /// Whether the host reads and writes it at its address.
  bool isOnHost() const {
    return kind == Kind::Pageable || kind == Kind::Pinned ||
           kind == Kind::Managed || kind == Kind::Registered;
  }
  bool isFreed() const { return !data; }
  bool isAdopted() const { return !adoptedStates.empty(); }
  ByteState *getStates() {
    return isAdopted() ? adoptedStates.data()
                       : reinterpret_cast<ByteState *>(data + size);
  }

  Region &getView(int viewer);
  void setName(const std::string &text);
  /// Moves the bytes, without changing their address, to a shared file.
  SharedFile::Name share();
  /// The object lives on, for its counters and for work that still names it.
  void free();

  const Kind kind;
  const int device;
  const int context;
  const uint64_t size;
  uint64_t address = 0;
  std::byte *data = nullptr;
  std::string name;
  /// By the device whose kernels use them.
  std::map<int, Region> views;
  /// How many times an imported allocation is open.
  int opened = 1;
  /// False if it was freed before the counters were last cleared.
  bool isListed = true;

private:
  std::unique_ptr<SharedFile> file;
  /// Other allocations keep their states behind their bytes.
  std::vector<ByteState> adoptedStates;
};

/// Bytes within one allocation.
struct Range {
  std::shared_ptr<Allocation> allocation;
  uint64_t offset = 0;
  uint64_t size = 0;

  /// These throw Fault once the allocation is freed.
  std::span<std::byte> getData() const;
  std::span<ByteState> getStates() const;

  void setStates(ByteState state) const;
  /// Names the first byte that is in that state.
  std::optional<std::string> find(ByteState state) const;
  bool overlaps(const Range &other) const;
};

class AddressSpace {
public:
  /// Gives the allocation its address, which for pinned memory is the host's.
  Allocation &add(std::shared_ptr<Allocation> allocation);
  void free(Allocation &allocation);

  Allocation *find(uint64_t address) const;
  /// These throw Refusal if there is no such allocation.
  Range getRange(uint64_t address, uint64_t size) const;
  Allocation &getStartingAt(uint64_t address, Allocation::Kind kind) const;

  /// In the order of their making, with those that are freed.
  std::vector<std::shared_ptr<Allocation>> allocations;

private:
  std::map<uint64_t, std::shared_ptr<Allocation>> live;
  /// Far from where Linux puts a heap or a mapping.
  uint64_t next = uint64_t(1) << 44;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_MEMORY_H
