// Keeps each allocation's bytes and their states, and finds them by address.

#include "Driver/Memory.h"

#include "Driver/Error.h"

#include <cstring>
#include <sys/mman.h>

namespace diecast::simulator {

// Fresh pages are zero, so memory that is never touched costs nothing.
static_assert(ByteState::Uninitialised == ByteState{});

Allocation::Allocation(Kind kind, int device, int context, uint64_t size,
                       std::unique_ptr<SharedFile> imported)
    : kind(kind), device(device), context(context), size(size),
      file(std::move(imported)) {
  void *pages = file ? file->map(nullptr, 2 * size)
                     : mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY,
          "the host has no room for ", size, " bytes and their states");
  data = static_cast<std::byte *>(pages);
  // The host's own stores cannot be seen.
  if (isOnHost())
    std::memset(getStates(), int(ByteState::Written), size);
}

Allocation::Allocation(Kind kind, int device, std::span<std::byte> adopted)
    : kind(kind), device(device), context(device), size(adopted.size()),
      data(adopted.data()), adoptedStates(size, ByteState::Written) {}

Allocation::~Allocation() { free(); }

Region &Allocation::getView(int viewer) {
  auto [view, isNew] = views.try_emplace(viewer);
  if (isNew)
    view->second = {address, size, data, getStates(), name};
  return view->second;
}

void Allocation::setName(const std::string &text) {
  name = text;
  for (auto &[viewer, view] : views)
    view.name = text;
}

SharedFile::Name Allocation::share() {
  require(!isAdopted(), CUDA_ERROR_NOT_SUPPORTED, name,
          " is the program's own memory, which cannot be shared");
  if (!file) {
    file = std::make_unique<SharedFile>(2 * size);
    file->write(0, data, 2 * size);
    file->map(data, 2 * size);
  }
  return file->getName();
}

void Allocation::free() {
  if (isFreed())
    return;
  // A process that goes on reading it then faults.
  if (file && kind != Kind::Imported)
    std::memset(getStates(), int(ByteState::Uninitialised), size);
  file.reset();
  if (!isAdopted())
    munmap(data, 2 * size);
  adoptedStates = std::vector<ByteState>();
  data = nullptr;
  for (auto &[viewer, view] : views)
    view.size = 0;
}

std::span<std::byte> Range::getData() const {
  if (allocation->isFreed())
    throw Fault(join(allocation->name, " was freed while queued work used it"));
  return {allocation->data + offset, size};
}

std::span<ByteState> Range::getStates() const {
  size_t count = getData().size();
  return {allocation->getStates() + offset, count};
}

void Range::setStates(ByteState state) const {
  std::memset(getStates().data(), int(state), size);
}

std::optional<std::string> Range::find(ByteState state) const {
  const ByteState *first = getStates().data();
  const auto *found =
      static_cast<const ByteState *>(std::memchr(first, int(state), size));
  if (!found)
    return std::nullopt;
  return join("byte ", offset + (found - first), " of ", allocation->name);
}

bool Range::overlaps(const Range &other) const {
  return allocation == other.allocation && offset < other.offset + other.size &&
         other.offset < offset + size;
}

Allocation &AddressSpace::add(std::shared_ptr<Allocation> allocation) {
  // Aligned to the 256 bytes that CUDA promises and to no more, with at
  // least one unmapped gap after it. No address is used twice.
  constexpr uint64_t alignment = 256, gap = uint64_t(1) << 24;
  allocation->address = allocation->isOnHost()
                            ? reinterpret_cast<uint64_t>(allocation->data)
                            : next + alignment;
  next += (allocation->size / gap + 3) * gap;
  allocation->name = join("allocation 0x", std::hex, allocation->address);
  allocations.push_back(allocation);
  uint64_t address = allocation->address;
  return *(live[address] = std::move(allocation));
}

void AddressSpace::free(Allocation &allocation) {
  if (!allocation.isFreed())
    live.erase(allocation.address);
  allocation.free();
}

Allocation *AddressSpace::find(uint64_t address) const {
  auto after = live.upper_bound(address);
  if (after == live.begin())
    return nullptr;
  Allocation *allocation = std::prev(after)->second.get();
  return address - allocation->address < allocation->size ? allocation
                                                          : nullptr;
}

Range AddressSpace::getRange(uint64_t address, uint64_t size) const {
  Allocation *allocation = find(address);
  requireValue(allocation, "expected an address in an allocation, found 0x",
               std::hex, address);
  uint64_t offset = address - allocation->address;
  requireValue(size <= allocation->size - offset, "expected a range within ",
               "the ", allocation->size, " bytes of ", allocation->name,
               ", found ", size, " bytes at offset ", offset);
  return {live.at(allocation->address), offset, size};
}

Allocation &AddressSpace::getStartingAt(uint64_t address,
                                        Allocation::Kind kind) const {
  Allocation *allocation = find(address);
  requireValue(allocation && allocation->address == address &&
                   allocation->kind == kind,
               "expected an address that the matching call returned and that "
               "is not yet freed, found 0x",
               std::hex, address);
  return *allocation;
}

} // namespace diecast::simulator
