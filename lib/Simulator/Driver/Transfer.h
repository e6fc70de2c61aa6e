// Work that a copy engine does.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_TRANSFER_H
#define DIECAST_LIB_SIMULATOR_DRIVER_TRANSFER_H

#include "Driver/Counters.h"
#include "Driver/Stream.h"

namespace diecast::simulator {

/// Its destination is in flight from its release until it lands, so that any
/// access which is not ordered with it faults.
class Transfer : public Operation {
public:
  bool release() override;
  Progress advance() override { return Progress::Landable; }
  void drop() override;

protected:
  /// These throw Fault if the range may not be used now.
  void checkSource() const;
  void checkSettled(const Range &range, const char *access) const;
};

class Copy : public Transfer {
public:
  Copy(Range to, Range from, Counters::Links &links);

  std::string describe() const override { return "a copy"; }
  void land() override;

private:
  Counters::Links &links;
};

/// Repeats the first `width` bytes of `value`.
class Fill : public Transfer {
public:
  Fill(Range to, uint32_t value, size_t width);

  std::string describe() const override { return "a memset"; }
  void land() override;

private:
  uint32_t value;
  size_t width;
};

/// Kernels poll its destination, so that is never in flight, and it is written
/// as early as it can be.
class FlagWrite : public Fill {
public:
  FlagWrite(Range to, uint32_t value)
      : Fill(std::move(to), value, sizeof value) {}

  std::string describe() const override { return "a write of a value"; }
  bool release() override { return true; }
  Progress advance() override;
  void drop() override {}
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_TRANSFER_H
