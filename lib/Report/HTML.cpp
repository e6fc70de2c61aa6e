// Prints a report as one self-contained page.

#include "Charts.h"
#include "Tables.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace diecast;

/// Page.css.
constexpr const char *styleSheet =
#include "Page.inc"
    ;

static void printTable(Markup &page, StringRef title, StringRef hint,
                       const Table &table) {
  if (table.empty())
    return;
  page.write("<section><h2>{0}</h2><p class=hint>{1}</p><div class=scroll>"
             "<table><thead><tr>",
             title, hint);
  // As a column the rules would be off the screen, so they go under the name.
  bool hasRules = table.front().back() == "chosen by";
  ArrayRef<std::string> headings = ArrayRef(table.front()).drop_back(hasRules);
  for (const std::string &heading : headings)
    page.write("<th>{0}</th>", heading);
  page.write("</tr></thead><tbody>\n");
  for (const Row &row : llvm::drop_begin(table)) {
    page.write("<tr><th>{0}", row.front());
    if (hasRules && row.back() != "-")
      page.write(" <small>{0}</small>", row.back());
    page.write("</th>");
    for (auto [heading, cell] : llvm::drop_begin(llvm::zip(headings, row)))
      if (heading == "storage")
        page.write("<td><span class='format {0}'>{1}</span></td>",
                   getColourClass(cell), cell);
      else if (heading == "fused" && StringRef(cell).contains("no"))
        page.write("<td class=unfused>{0}</td>", cell);
      else
        page.write("<td>{0}</td>", cell);
    page.write("</tr>\n");
  }
  page.write("</tbody></table></div></section>\n");
}

static void printSummary(const Report &report, Markup &page) {
  page.write("<header><p class=hint>diecast explain</p><h1>{0}</h1>",
             report.model);
  if (report.policy.empty())
    page.write("<p class=hint>with no policy</p>");
  else
    page.write("<p class=hint>under <code>{0}</code></p>", report.policy);
  page.write("</header><dl class=totals>\n");
  for (const Total &total : listTotals(report))
    page.write("<div><dt>{0}</dt><dd><b>{1}</b> {2}</dd></div>\n", total.label,
               total.figure, StringRef(total.rest).ltrim(", "));
  page.write("</dl>\n");
}

static void printWarnings(const Report &report, Markup &page) {
  // One cause can warn of every tensor, which would bury the rest of the page.
  constexpr size_t mostShown = 2;
  llvm::MapVector<StringRef, std::vector<StringRef>> messages;
  for (const Report::Warning &warning : report.warnings)
    messages[warning.code].push_back(warning.message);
  page.write("<section><h2>Warnings</h2>\n");
  if (messages.empty())
    page.write("<p class=hint>None.</p>\n");
  for (const auto &[code, all] : messages) {
    page.write("<div class=warning><code>{0}</code>\n", code);
    for (auto [index, message] : llvm::enumerate(all)) {
      if (index == mostShown)
        page.write("<details><summary>{0} more</summary>\n",
                   all.size() - index);
      page.write("<p>{0}</p>\n", message);
    }
    if (all.size() > mostShown)
      page.write("</details>");
    page.write("</div>\n");
  }
  page.write("</section>\n");
}

static void printNotes(const Report &report, Markup &page) {
  std::vector<std::string> notes = listNotes(report);
  if (notes.empty())
    return;
  page.write("<section><h2>Notes</h2><ul class=notes>\n");
  for (const std::string &note : notes)
    page.write("<li>{0}</li>\n", note);
  page.write("</ul></section>\n");
}

void diecast::printHTML(const Report &report, raw_ostream &out) {
  Markup page(out);
  page.write("<!DOCTYPE html>\n<html lang=en><head><meta charset=utf-8>\n"
             "<meta http-equiv=Content-Security-Policy "
             "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
             "<meta name=viewport content='width=device-width,initial-scale=1'>"
             "\n<title>{0} &middot; diecast explain</title>\n",
             report.model);
  out << "<style>\n" << styleSheet << "</style></head><body><main>\n";
  printSummary(report, page);
  printWarnings(report, page);
  drawByteMap(report, page);
  drawErrorPlot(report, page);
  printTable(page, "Parameters",
             "Under each name are the rules that chose its dtypes; the rest "
             "are defaults. Folded layers show their worst error.",
             listParameters(report));
  printNotes(report, page);
  printTable(page, "Bytes of each rank",
             "Its own rows, in the storage, gather and wire formats.",
             listShares(report));
  printTable(page, "Gathers", "As the cost model predicts them.",
             listGathers(report));
  printTable(page, "MXFP8 scales",
             "They are padded once, after the gather, for a vendor's GEMM.",
             listScales(report));
  printTable(page, "Reduce-scatters", "One for each group and reduce dtype.",
             listReductions(report));
  printTable(page, "Casting units", "Each shares one dtype decision.",
             listUnits(report));
  page.write("</main></body></html>\n");
}
