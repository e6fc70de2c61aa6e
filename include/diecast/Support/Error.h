// The one exception of the libraries that do not use LLVM.

#ifndef DIECAST_SUPPORT_ERROR_H
#define DIECAST_SUPPORT_ERROR_H

#include <stdexcept>

namespace diecast {

/// A fault in a user's input or environment. The message is lower case and
/// complete: what was expected, what was found, where, and what to do.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_ERROR_H
