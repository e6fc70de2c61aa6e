// Prints a report for people to read.

#include "diecast/Report/Report.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InterleavedRange.h"

using namespace mlir;
using namespace diecast;

using Row = SmallVector<std::string>;

static void printTable(raw_ostream &out, ArrayRef<Row> rows) {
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

static std::string describeBytes(int64_t bytes) {
  if (bytes < 1024)
    return llvm::formatv("{0} B", bytes);
  double amount = bytes / 1024.0;
  StringRef prefixes = "KMGT";
  while (amount >= 1024 && prefixes.size() > 1) {
    amount /= 1024;
    prefixes = prefixes.drop_front();
  }
  return llvm::formatv("{0:F1} {1}iB", amount, prefixes.front());
}

static bool canFuse(const Report::Use &use) {
  return use.fused || !use.obstacle.empty();
}

/// The distinct values that the uses of a parameter give.
static std::string
summarise(const Report::Parameter &parameter,
          function_ref<StringRef(const Report::Use &)> describe) {
  SetVector<StringRef> values;
  for (const Report::Use &use : parameter.uses)
    values.insert(describe(use));
  values.remove("");
  return values.empty() ? "-" : llvm::join(values, ", ");
}

static void printParameters(const Report &report, raw_ostream &out) {
  SmallVector<Row> rows{{"parameter", "kind", "shape", "storage", "gather",
                         "compute", "output", "fused", "size"}};
  for (const Report::Parameter &parameter : report.parameters)
    rows.push_back(
        {parameter.name, parameter.kind,
         llvm::interleaved_array(parameter.shape).str(), parameter.storage,
         parameter.gather == parameter.storage ? "=" : parameter.gather,
         summarise(parameter,
                   [](auto &use) -> StringRef { return use.compute; }),
         summarise(parameter,
                   [](auto &use) {
                     return use.kind == "weight" ? StringRef(use.output) : "";
                   }),
         summarise(parameter,
                   [](auto &use) -> StringRef {
                     return !canFuse(use) ? "" : use.fused ? "yes" : "no";
                   }),
         describeBytes(parameter.bytes)});
  printTable(out, rows);
}

static void printUnits(const Report &report, raw_ostream &out) {
  SmallVector<Row> rows{{"unit", "attention", "compute", "parameters"}};
  for (const Report::Unit &unit : report.units)
    rows.push_back({unit.path, unit.attention ? "yes" : "no", unit.compute,
                    std::to_string(unit.parameters.size())});
  printTable(out, rows);
}

static void printNotes(const Report &report, raw_ostream &out) {
  SmallVector<std::string> notes;
  for (const Report::Parameter &parameter : report.parameters) {
    if (!parameter.aliases.empty())
      notes.push_back(parameter.name + " is tied to " +
                      llvm::join(parameter.aliases, ", "));
    for (const Report::Use &use : parameter.uses)
      if (!use.obstacle.empty())
        notes.push_back(parameter.name + " is not fused in " + use.module +
                        ": " + use.obstacle);
  }
  for (const Report::Unit &unit : report.units)
    for (const std::string &note : unit.notes)
      notes.push_back("unit " + unit.path + ": " + note);
  for (const Report::Warning &warning : report.warnings)
    notes.push_back("warning: " + warning.message + " [" + warning.code + "]");
  if (!notes.empty())
    out << llvm::join(notes, "\n") << "\n\n";
}

static void printTotals(const Report &report, raw_ostream &out) {
  out << "stored: " << describeBytes(report.bytes) << ", against "
      << describeBytes(report.graphBytes) << " in the graph's dtypes\n";
  int64_t fused = 0;
  int64_t fusible = 0;
  for (const Report::Parameter &parameter : report.parameters)
    for (const Report::Use &use : parameter.uses) {
      fused += use.fused;
      fusible += canFuse(use);
    }
  out << "fused:  " << fused << " of " << fusible
      << " weight contractions and lookups\n";
  int64_t held = 0;
  for (const Report::Group &group : report.groups)
    held += group.bytesPerRank;
  out << "ranks:  " << report.ranks << ", each with " << describeBytes(held)
      << " in " << report.groups.size()
      << (report.groups.size() == 1 ? " group\n" : " groups\n");
}

void diecast::printText(const Report &report, raw_ostream &out) {
  printParameters(report, out);
  printUnits(report, out);
  printNotes(report, out);
  printTotals(report, out);
}
