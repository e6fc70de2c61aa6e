// Collects the faults of a policy, so that one run reports them all.

#include "Faults.h"

#include "diecast/Support/Text.h"

namespace diecast::policy {

char PolicyError::ID;

constexpr size_t mostReported = 100;

void PolicyError::log(llvm::raw_ostream &os) const {
  os << print(place) << ": " << text;
}

std::error_code PolicyError::convertToErrorCode() const {
  return std::make_error_code(std::errc::invalid_argument);
}

std::string print(const Place &place) {
  if (place.line == 0)
    return place.file;
  return concat(place.file, ":", place.line, ":", place.column);
}

void Faults::add(const Place &place, const llvm::Twine &text) {
  ++numAdded;
  if (isFull())
    return;
  auto fault = faults.emplace(place.file, place.line, place.column, text.str());
  if (faults.size() > mostReported) {
    faults.erase(fault.first);
    firstOmitted = place;
  }
}

llvm::Error Faults::take() {
  llvm::Error all = llvm::Error::success();
  for (const auto &[file, line, column, text] : faults)
    all = joinErrors(std::move(all), llvm::make_error<PolicyError>(
                                         Place{file, line, column}, text));
  if (firstOmitted)
    all = joinErrors(
        std::move(all),
        llvm::make_error<PolicyError>(
            *firstOmitted, concat("found more than ", mostReported,
                                  " faults; check that this is the right file, "
                                  "and mend those first")));
  faults.clear();
  firstOmitted.reset();
  return all;
}

} // namespace diecast::policy
