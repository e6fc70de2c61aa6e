// Puts a report into the words and tables that its text and HTML forms share.

#include "Tables.h"

#include "Fold.h"
#include "Shares.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace diecast;

std::string diecast::describeBytes(int64_t bytes) {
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

std::string diecast::describeShare(double share) {
  if (share > 0 && share < 1e-4)
    return "<0.01%";
  return llvm::formatv("{0}%", llvm::format("%.3g", 100 * share));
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

/// A row for each item's facts, with repeated layers folded.
static Table fold(Row heading, ArrayRef<Foldable> items) {
  if (items.empty())
    return {};
  Table table{std::move(heading)};
  for (const Fold &fold : foldLayers(items)) {
    table.push_back({fold.name});
    llvm::append_range(table.back(), items[fold.members.front()].facts);
  }
  return table;
}

namespace {

/// Names rules without their files' folders, unless that would confuse two.
class RuleNames {
public:
  explicit RuleNames(const Report &report) {
    for (const Report::Parameter &parameter : report.parameters) {
      add(parameter.rules);
      for (const Report::Use &use : parameter.uses)
        add(use.rules);
    }
  }

  /// `p.yaml:3 storage, compute; p.yaml:5 output`
  std::string describe(const Report::Parameter &parameter) const {
    llvm::MapVector<StringRef, SetVector<StringRef>> keys;
    for (const char *key :
         {"storage", "gather", "compute", "output", "reduce", "wire"}) {
      auto note = [&](const Report::Rules &rules) {
        if (auto found = rules.find(key); found != rules.end())
          keys[shorten(found->second)].insert(key);
      };
      note(parameter.rules);
      for (const Report::Use &use : parameter.uses)
        note(use.rules);
    }
    Row parts;
    for (const auto &[place, chosen] : keys)
      parts.push_back(place.str() + " " + llvm::join(chosen, ", "));
    return parts.empty() ? "-" : llvm::join(parts, "; ");
  }

  StringRef shorten(StringRef place) const {
    StringRef name = llvm::sys::path::filename(place);
    return files.at(name.rsplit(':').first).size() == 1 ? name : place;
  }

private:
  void add(const Report::Rules &rules) {
    for (StringRef place : llvm::make_second_range(rules)) {
      StringRef file = place.rsplit(':').first;
      files[llvm::sys::path::filename(file)].insert(file);
    }
  }

  llvm::StringMap<llvm::StringSet<>> files;
};

} // namespace

static Row describeDamage(const Report &report, const Fold &fold) {
  std::optional<Report::Damage> worst;
  for (size_t member : fold.members)
    if (std::optional<Report::Damage> own = report.parameters[member].damage) {
      Report::Damage other = worst.value_or(*own);
      worst = {std::max(own->error, other.error),
               std::max(own->clipped, other.clipped),
               std::max(own->zeroed, other.zeroed)};
    }
  if (!worst)
    return {"-", "-", "-"};
  return {describeShare(worst->error), describeShare(worst->clipped),
          describeShare(worst->zeroed)};
}

Table diecast::listParameters(const Report &report) {
  RuleNames rules(report);
  std::vector<Foldable> items;
  items.reserve(report.parameters.size());
  for (const Report::Parameter &parameter : report.parameters)
    items.push_back(
        {parameter.name,
         {parameter.kind, llvm::interleaved_array(parameter.shape).str(),
          parameter.storage,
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
          describeBytes(parameter.bytes), parameter.reduce, parameter.wire,
          rules.describe(parameter)}});

  bool isMeasured =
      llvm::any_of(report.parameters, [](const Report::Parameter &parameter) {
        return parameter.damage.has_value();
      });
  Table table{{"parameter", "kind", "shape", "storage", "gather", "compute",
               "output", "fused", "size", "reduce", "wire", "chosen by"}};
  // The rules stay last, since they are the longest.
  if (isMeasured)
    table.back().insert(table.back().end() - 1, {"error", "clipped", "zeroed"});
  for (const Fold &fold : foldLayers(items)) {
    Row &row = table.emplace_back(Row{fold.name});
    llvm::append_range(row, items[fold.members.front()].facts);
    if (fold.members.size() > 1)
      row[llvm::find(table.front(), "size") - table.front().begin()].insert(
          0, std::to_string(fold.members.size()) + " x ");
    if (isMeasured) {
      Row damage = describeDamage(report, fold);
      row.insert(row.end() - 1, damage.begin(), damage.end());
    }
  }
  return table;
}

Table diecast::listUnits(const Report &report) {
  std::vector<Foldable> items;
  items.reserve(report.units.size());
  for (const Report::Unit &unit : report.units)
    items.push_back({unit.path,
                     {unit.attention ? "yes" : "no", unit.compute,
                      std::to_string(unit.parameters.size())}});
  return fold({"unit", "attention", "compute", "parameters"}, items);
}

Table diecast::listShares(const Report &report) {
  std::vector<Foldable> items;
  for (auto [rank, share] : llvm::enumerate(report.shares))
    items.push_back(
        {std::to_string(rank),
         {describeBytes(share.stored), describeBytes(share.gathered),
          describeBytes(share.sent)}});
  return fold({"rank", "stored", "gathered", "sent"}, items);
}

Table diecast::listReductions(const Report &report) {
  std::vector<Foldable> items;
  items.reserve(report.reductions.size());
  for (const Report::Reduction &reduction : llvm::reverse(report.reductions))
    items.push_back(
        {reduction.group,
         {reduction.dtype, std::to_string(reduction.parameters.size()),
          describeBytes(reduction.bytes)}});
  return fold({"reduce-scatter", "dtype", "gradients", "size"}, items);
}

Table diecast::listScales(const Report &report) {
  std::vector<Foldable> items;
  items.reserve(report.scales.size());
  for (const Report::Scales &scales : report.scales)
    items.push_back({scales.parameter,
                     {scales.columnWise ? "column-wise" : "row-wise",
                      llvm::interleaved_array(scales.shape).str(),
                      llvm::interleaved_array(scales.padded).str()}});
  return fold({"parameter", "scales", "gathered",
               "in the " + report.scaleLayout + " layout"},
              items);
}

static std::string describeTraffic(int64_t bytes, int64_t bytesPerRow) {
  if (bytesPerRow == 0)
    return describeBytes(bytes);
  return (bytes ? describeBytes(bytes) + " and " : "") +
         describeBytes(bytesPerRow) + " a row";
}

/// Folds the names of a fold's members' companions, such as their modules.
static std::string describeAll(const Fold &fold, ArrayRef<std::string> names) {
  std::vector<Foldable> items;
  items.reserve(fold.members.size());
  for (size_t member : fold.members)
    items.push_back({names[member], {}});
  return llvm::join(llvm::map_range(foldLayers(items),
                                    [](const Fold &all) { return all.name; }),
                    ", ");
}

Table diecast::listGathers(const Report &report) {
  if (report.gathers.empty())
    return {};
  std::vector<Foldable> items;
  Row groups;
  for (const Report::Gather &gather : report.gathers) {
    std::string mode = gather.isDirect ? "direct" : "staged";
    std::string bytes =
        describeTraffic(gather.linkBytes, gather.linkBytesPerRow);
    if (gather.mostDirectRows) {
      mode += llvm::formatv(" up to {0} rows, staged above",
                            *gather.mostDirectRows);
      if (gather.stagedLinkBytes != gather.linkBytes)
        bytes += ", or " + describeBytes(gather.stagedLinkBytes) + " if staged";
    }
    items.push_back({gather.parameter, {mode, bytes}});
    groups.push_back(gather.group);
  }
  Table table{
      {"parameter", "group", "gather on " + report.gpuTarget, "over links"}};
  for (const Fold &fold : foldLayers(items)) {
    table.push_back({fold.name, describeAll(fold, groups)});
    llvm::append_range(table.back(), items[fold.members.front()].facts);
  }
  return table;
}

static std::string describeUse(const Report::Use &use, const RuleNames &rules) {
  auto describe = [&](const std::string &key, const std::string &dtype) {
    auto rule = use.rules.find(key);
    return key + " " + dtype +
           (rule == use.rules.end()
                ? ""
                : " by " + rules.shorten(rule->second).str());
  };
  return describe("compute", use.compute) +
         (use.kind == "weight" ? ", " + describe("output", use.output) : "");
}

std::vector<std::string> diecast::listNotes(const Report &report) {
  // A note reads: name, first fact, companion, second fact.
  std::vector<Foldable> items;
  Row companions;
  auto add = [&](const std::string &name, const char *before,
                 const std::string &companion, const std::string &after) {
    items.push_back({name, {before, after}});
    companions.push_back(companion);
  };
  RuleNames rules(report);
  for (const Report::Parameter &parameter : report.parameters) {
    for (const std::string &alias : parameter.aliases)
      add(parameter.name, " is tied to ", alias, "");
    bool usesDiffer = !llvm::all_equal(
        llvm::map_range(parameter.uses, [](const Report::Use &use) {
          return std::tie(use.compute, use.rules);
        }));
    for (const Report::Use &use : parameter.uses) {
      if (usesDiffer && !use.backward)
        add(parameter.name, " in ", use.module, ": " + describeUse(use, rules));
      if (!use.obstacle.empty())
        add(parameter.name,
            use.backward ? " is not fused in the backward pass of "
                         : " is not fused in ",
            use.module, ": " + use.obstacle);
    }
  }
  for (const Report::Unit &unit : report.units)
    for (const std::string &note : unit.notes)
      add("unit", " ", unit.path, ": " + note);

  Row notes;
  for (const Fold &fold : foldLayers(items)) {
    const Row &facts = items[fold.members.front()].facts;
    notes.push_back(fold.name + facts[0] + describeAll(fold, companions) +
                    facts[1]);
  }
  return notes;
}

static Total sumLinks(const Report &report) {
  int64_t few = 0;
  int64_t perRow = 0;
  int64_t many = 0;
  for (const Report::Gather &gather : report.gathers) {
    few += gather.linkBytes;
    perRow += gather.linkBytesPerRow;
    many += gather.mostDirectRows ? gather.stagedLinkBytes : gather.linkBytes;
  }
  return {"links", describeTraffic(few, perRow),
          " into each rank in a run" +
              (many == few
                   ? ""
                   : ", or " + describeBytes(many) + " with many rows")};
}

std::vector<Total> diecast::listTotals(const Report &report) {
  int64_t fused = 0, fusible = 0, sent = 0, held = 0;
  for (const Report::Parameter &parameter : report.parameters) {
    sent += countBytes(parameter).sent;
    for (const Report::Use &use : parameter.uses) {
      fused += use.fused;
      fusible += canFuse(use);
    }
  }
  int64_t gathers = 0;
  for (const Report::Group &group : report.groups) {
    held += group.bytesPerRank;
    gathers += group.gathers;
  }
  std::vector<Total> totals{
      {"stored", describeBytes(report.bytes),
       ", against " + describeBytes(report.graphBytes) +
           " in the graph's dtypes"},
      {"fused", llvm::formatv("{0} of {1}", fused, fusible),
       " weight contractions and lookups"},
      {"ranks", std::to_string(report.ranks),
       llvm::formatv(", each with {0} in {1} {2}", describeBytes(held),
                     report.groups.size(),
                     report.groups.size() == 1 ? "group" : "groups")},
      {"sent", describeBytes(sent), " to an inference engine"}};
  if (!report.reductions.empty())
    totals.push_back(
        {"step", std::to_string(gathers + report.reductions.size()),
         llvm::formatv(" collectives: {0} to gather, {1} to reduce", gathers,
                       report.reductions.size())});
  if (!report.gpuTarget.empty())
    totals.push_back(sumLinks(report));
  return totals;
}
