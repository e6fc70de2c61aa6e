// Prints a report for people to read.

#include "Tables.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

using namespace mlir;
using namespace diecast;

static void printTable(raw_ostream &out, ArrayRef<Row> rows) {
  if (rows.empty())
    return;
  SmallVector<size_t> widths(rows.front().size());
  for (const Row &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, cell.size());
  for (const Row &row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip(widths, row))
      line += cell + std::string(width + 2 - cell.size(), ' ');
    out << StringRef(line).rtrim() << '\n';
  }
  out << '\n';
}

void diecast::printText(const Report &report, raw_ostream &out) {
  printTable(out, listParameters(report));
  printTable(out, listUnits(report));
  printTable(out, listGathers(report));
  printTable(out, listScales(report));
  printTable(out, listReductions(report));
  printTable(out, listShares(report));

  std::vector<std::string> notes = listNotes(report);
  for (const Report::Warning &warning : report.warnings)
    notes.push_back("warning: " + warning.message + " [" + warning.code + "]");
  if (!notes.empty())
    out << llvm::join(notes, "\n") << "\n\n";

  constexpr unsigned labelWidth = 8;
  for (const Total &total : listTotals(report))
    out << llvm::left_justify(total.label + ":", labelWidth) << total.figure
        << total.rest << '\n';
}
