// Draws the map of bytes and the plot of errors in a report's HTML form.

#ifndef DIECAST_LIB_REPORT_CHARTS_H
#define DIECAST_LIB_REPORT_CHARTS_H

#include "Markup.h"
#include "diecast/Report/Report.h"

namespace diecast {

/// The style sheet's class that gives a format its colour.
std::string getColourClass(llvm::StringRef format);

/// Each writes a section, or nothing if the report has nothing to draw.
void drawByteMap(const Report &report, Markup &page);
void drawErrorPlot(const Report &report, Markup &page);

} // namespace diecast

#endif // DIECAST_LIB_REPORT_CHARTS_H
