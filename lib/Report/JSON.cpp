// Prints a report as JSON.

#include "diecast/Report/Report.h"

#include "Shares.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace diecast;

using llvm::json::OStream;

/// JSON must be UTF-8, which names in IR need not be.
static std::string toText(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

static void print(OStream &json, const std::string &text) {
  json.value(toText(text));
}

static void print(OStream &json, int64_t number) { json.value(number); }

static void print(OStream &json, const Report::Use &use);
static void print(OStream &json, const Report::Parameter &parameter);
static void print(OStream &json, const Report::Unit &unit);
static void print(OStream &json, const Report::Site &site);
static void print(OStream &json, const Report::Group &group);
static void print(OStream &json, const Report::Gather &gather);
static void print(OStream &json, const Report::Reduction &reduction);
static void print(OStream &json, const Report::Scales &scales);
static void print(OStream &json, const Report::Share &share);
static void print(OStream &json, const Report::Warning &warning);

template <typename T>
static void printList(OStream &json, StringRef key,
                      const std::vector<T> &list) {
  json.attributeArray(key, [&] {
    for (const T &element : list)
      print(json, element);
  });
}

static void printRules(OStream &json, const Report::Rules &rules) {
  json.attributeObject("rules", [&] {
    for (const auto &[key, place] : rules)
      json.attribute(key, toText(place));
  });
}

static void print(OStream &json, const Report::Use &use) {
  json.object([&] {
    json.attribute("module", toText(use.module));
    json.attribute("unit", toText(use.unit));
    json.attribute("kind", use.kind);
    json.attribute("compute", use.compute);
    json.attribute("output", use.output);
    json.attribute("fused", use.fused);
    if (use.backward)
      json.attribute("backward", true);
    if (!use.obstacle.empty())
      json.attribute("unfused_because", use.obstacle);
    printRules(json, use.rules);
  });
}

static void print(OStream &json, const Report::Parameter &parameter) {
  json.object([&] {
    json.attribute("name", toText(parameter.name));
    printList(json, "aliases", parameter.aliases);
    json.attribute("kind", parameter.kind);
    printList(json, "shape", parameter.shape);
    json.attribute("graph_dtype", parameter.graphDType);
    json.attribute("storage", parameter.storage);
    json.attribute("gather", parameter.gather);
    json.attribute("reduce", parameter.reduce);
    json.attribute("wire", parameter.wire);
    json.attribute("frozen", parameter.frozen);
    if (parameter.columnWise)
      json.attribute("column_wise", true);
    json.attribute("graph_bytes", parameter.graphBytes);
    json.attribute("bytes", parameter.bytes);
    printList(json, "uses", parameter.uses);
    printRules(json, parameter.rules);
    Report::Share whole = countBytes(parameter);
    json.attribute("gather_bytes", whole.gathered);
    json.attribute("wire_bytes", whole.sent);
    if (parameter.damage) {
      json.attribute("error", parameter.damage->error);
      json.attribute("clipped", parameter.damage->clipped);
      json.attribute("zeroed", parameter.damage->zeroed);
    }
    printList(json, "channels", parameter.channels);
    json.attribute("overflow", parameter.saturates ? "saturate" : "error");
  });
}

static void print(OStream &json, const Report::Unit &unit) {
  json.object([&] {
    json.attribute("path", toText(unit.path));
    json.attribute("attention", unit.attention);
    json.attribute("compute", unit.compute);
    printList(json, "parameters", unit.parameters);
    printList(json, "notes", unit.notes);
    if (!unit.attentionCompute.empty())
      json.attribute("attention_compute", unit.attentionCompute);
  });
}

static void print(OStream &json, const Report::Site &site) {
  json.object([&] {
    json.attribute("module", toText(site.module));
    printList(json, "functions", site.functions);
  });
}

static void print(OStream &json, const Report::Group &group) {
  json.object([&] {
    json.attribute("name", toText(group.name));
    printList(json, "parameters", group.parameters);
    json.attribute("bytes_per_rank", group.bytesPerRank);
    json.attribute("all_gathers", group.gathers);
  });
}

static void print(OStream &json, const Report::Reduction &reduction) {
  json.object([&] {
    json.attribute("group", toText(reduction.group));
    json.attribute("dtype", reduction.dtype);
    printList(json, "parameters", reduction.parameters);
    json.attribute("bytes", reduction.bytes);
  });
}

static void print(OStream &json, const Report::Scales &scales) {
  json.object([&] {
    json.attribute("parameter", toText(scales.parameter));
    json.attribute("column_wise", scales.columnWise);
    printList(json, "shape", scales.shape);
    printList(json, "padded", scales.padded);
  });
}

static void print(OStream &json, const Report::Gather &gather) {
  json.object([&] {
    json.attribute("parameter", toText(gather.parameter));
    json.attribute("group", toText(gather.group));
    json.attribute("mode", gather.isDirect ? "direct" : "staged");
    if (gather.mostDirectRows)
      json.attribute("staged_above_rows", *gather.mostDirectRows);
    json.attribute("link_bytes", gather.linkBytes);
    json.attribute("link_bytes_per_row", gather.linkBytesPerRow);
    json.attribute("staged_link_bytes", gather.stagedLinkBytes);
  });
}

static void print(OStream &json, const Report::Share &share) {
  json.object([&] {
    json.attribute("stored_bytes", share.stored);
    json.attribute("gathered_bytes", share.gathered);
    json.attribute("sent_bytes", share.sent);
  });
}

static void print(OStream &json, const Report::Warning &warning) {
  json.object([&] {
    json.attribute("code", warning.code);
    json.attribute("message", toText(warning.message));
  });
}

void diecast::printJSON(const Report &report, raw_ostream &out) {
  OStream json(out, /*IndentSize=*/2);
  json.object([&] {
    json.attribute("ranks", report.ranks);
    json.attributeObject("totals", [&] {
      json.attribute("graph_bytes", report.graphBytes);
      json.attribute("bytes", report.bytes);
    });
    printList(json, "parameters", report.parameters);
    printList(json, "units", report.units);
    printList(json, "groups", report.groups);
    printList(json, "reduce_scatters", report.reductions);
    printList(json, "per_rank", report.shares);
    if (!report.gpuTarget.empty()) {
      json.attribute("target", report.gpuTarget);
      printList(json, "gathers", report.gathers);
    }
    if (!report.scaleLayout.empty()) {
      json.attribute("scale_layout", report.scaleLayout);
      printList(json, "scales", report.scales);
    }
    if (!report.fp32Math.empty())
      printList(json, "fp32_math", report.fp32Math);
    printList(json, "warnings", report.warnings);
  });
  out << '\n';
}
