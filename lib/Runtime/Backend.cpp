// Words the failures of steps, alike for every target.

#include "Backend.h"

#include "diecast/Support/Text.h"

namespace diecast {

std::string locate(const std::string &place, std::string_view message) {
  return concat(place, place.empty() ? "" : ": ", message);
}

std::string describeFailure(const schedule::Kernel &kernel, size_t position,
                            const std::string &place) {
  return locate(place, position < kernel.failures.size()
                           ? kernel.failures[position]
                           : concat("kernel '", kernel.symbol, "' failed"));
}

} // namespace diecast
