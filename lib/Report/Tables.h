// Puts a report into the words and tables that its text and HTML forms share.

#ifndef DIECAST_LIB_REPORT_TABLES_H
#define DIECAST_LIB_REPORT_TABLES_H

#include "diecast/Report/Report.h"

namespace diecast {

using Row = std::vector<std::string>;
/// The first row is the heading. A table with nothing to show is empty.
using Table = std::vector<Row>;

/// Repeated layers are folded in each.
Table listParameters(const Report &report);
Table listUnits(const Report &report);
Table listShares(const Report &report);
Table listGathers(const Report &report);
Table listReductions(const Report &report);
Table listScales(const Report &report);

/// Ties, uses that differ, what did not fuse, and what spread over units.
std::vector<std::string> listNotes(const Report &report);

struct Total {
  std::string label;
  std::string figure;
  /// What follows the figure in a sentence.
  std::string rest;
};

std::vector<Total> listTotals(const Report &report);

std::string describeBytes(int64_t bytes);
/// `2.65%`, to three digits.
std::string describeShare(double share);

} // namespace diecast

#endif // DIECAST_LIB_REPORT_TABLES_H
