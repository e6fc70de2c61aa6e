// How a driver call fails.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_ERROR_H
#define DIECAST_LIB_SIMULATOR_DRIVER_ERROR_H

#include "Device.h"

#include <cuda.h>

#include <sstream>

namespace diecast::simulator {

/// A call that a real driver refuses too, with this code.
class Refusal : public Fault {
public:
  Refusal(CUresult code, const std::string &text) : Fault(text), code(code) {}

  CUresult code;
};

template <typename... Parts> std::string join(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
void require(bool condition, CUresult code, const Parts &...parts) {
  if (!condition)
    throw Refusal(code, join(parts...));
}

template <typename... Parts>
void requireValue(bool condition, const Parts &...parts) {
  require(condition, CUDA_ERROR_INVALID_VALUE, parts...);
}

/// What a call's pointer argument points at.
template <typename T> T &at(T *pointer) {
  requireValue(pointer, "expected a pointer, found null");
  return *pointer;
}

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_ERROR_H
