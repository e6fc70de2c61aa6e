// Counts the bytes that each rank stores, gathers and sends.

#ifndef DIECAST_LIB_REPORT_SHARES_H
#define DIECAST_LIB_REPORT_SHARES_H

#include "diecast/Report/Report.h"

namespace diecast {

/// Needs the report's parameters, groups and ranks.
std::vector<Report::Share> countShares(const Report &report);

/// The whole tensor's.
Report::Share countBytes(const Report::Parameter &parameter);

} // namespace diecast

#endif // DIECAST_LIB_REPORT_SHARES_H
