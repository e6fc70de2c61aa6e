// What a running kernel sees of the machine around it.

#ifndef DIECAST_LIB_SIMULATOR_DEVICE_H
#define DIECAST_LIB_SIMULATOR_DEVICE_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace diecast::simulator {

/// Something that the simulated program did wrong, or that is not simulated.
class Fault : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

enum class ByteState : uint8_t {
  Uninitialised,
  Written,
  /// A copy on some stream is free to write it at any moment.
  InFlight,
};

/// An allocation of global memory, as one device sees it.
struct Region {
  uint64_t address = 0;
  uint64_t size = 0;
  std::byte *data = nullptr;
  /// One for each byte.
  ByteState *states = nullptr;
  std::string name;
  /// By this device's kernels. Bytes that several lanes of one instruction
  /// share count once.
  int64_t bytesRead = 0;
  int64_t bytesWritten = 0;
};

class Device {
public:
  virtual ~Device() = default;

  /// The allocation that holds `address`, or null. It stays valid while a grid
  /// runs. Throws Fault for a peer's memory to which access is not enabled.
  virtual Region *findRegion(uint64_t address) = 0;

  /// Simulated time in nanoseconds, as `%globaltimer` gives it.
  virtual uint64_t getTime() const = 0;
};

/// What cuTensorMapEncodeTiled puts in a CUtensorMap's 128 bytes. Dimension 0
/// is the innermost. Elements out of bounds read as zero.
struct TensorMap {
  static constexpr uint32_t expectedMagic = 0x70614d54;

  uint32_t magic = expectedMagic;
  uint8_t rank = 0;
  uint8_t elementBytes = 0;
  /// 0, 32, 64 or 128.
  uint8_t swizzleBytes = 0;
  uint64_t address = 0;
  std::array<uint64_t, 5> extents{};
  /// In bytes; the first is `elementBytes`.
  std::array<uint64_t, 5> strides{};
  std::array<uint16_t, 5> box{};
};
static_assert(sizeof(TensorMap) <= 128);

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DEVICE_H
