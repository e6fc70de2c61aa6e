// Bounds what a policy file can cost, before its YAML is built.

#include "YamlLimits.h"

#include "diecast/Support/Text.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringMap.h"

#include <yaml.h>

namespace diecast::policy {
namespace {

constexpr size_t maxDepth = 32;
constexpr size_t maxAnchors = 4096;
constexpr size_t maxTagDirectives = 64;
constexpr size_t maxScalarBytes = 256 << 10;
/// These two count what an alias stands for each time that it is used.
constexpr uint64_t maxValues = 500'000;
constexpr uint64_t maxTextBytes = 4 * maxPolicyBytes;

struct Size {
  uint64_t values = 0;
  uint64_t bytes = 0;
};

class Meter {
public:
  void add(const yaml_event_t &event) {
    switch (event.type) {
    case YAML_SCALAR_EVENT:
      begin(event.data.scalar.anchor);
      total.bytes += event.data.scalar.length;
      longest = std::max(longest, event.data.scalar.length);
      return end();
    case YAML_SEQUENCE_START_EVENT:
      return begin(event.data.sequence_start.anchor);
    case YAML_MAPPING_START_EVENT:
      return begin(event.data.mapping_start.anchor);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
      return end();
    case YAML_ALIAS_EVENT:
      return repeat(event.data.alias.anchor);
    default:
      return;
    }
  }

  /// Empty while all is within the limits.
  std::string findExcess() const {
    if (open.size() > maxDepth)
      return concat(maxDepth, " nested lists and mappings, found more; a "
                              "policy needs four");
    if (anchors.size() > maxAnchors)
      return concat(maxAnchors, " anchors, found more; write some values out");
    if (longest > maxScalarBytes)
      return concat(maxScalarBytes >> 10, " KiB in one string, found ", longest,
                    " bytes; give a list of shorter patterns");
    constexpr const char *advice =
        ", with aliases expanded, found more; use patterns for many names";
    if (total.values > maxValues)
      return concat(maxValues, " keys and values", advice);
    if (total.bytes > maxTextBytes)
      return concat(maxTextBytes >> 20, " MiB of strings", advice);
    return "";
  }

private:
  struct Anchor {
    /// Unset until its node ends.
    std::optional<Size> size;
    /// The aliases of it inside its own node.
    uint64_t innerAliases = 0;
  };
  struct Open {
    Anchor *anchor;
    Size before;
  };

  Anchor &find(const yaml_char_t *name) {
    return anchors[reinterpret_cast<const char *>(name)];
  }

  void begin(const yaml_char_t *anchor) {
    open.push_back({anchor ? &find(anchor) : nullptr, total});
    ++total.values;
  }

  void end() {
    auto [anchor, before] = open.back();
    open.pop_back();
    if (!anchor)
      return;
    anchor->size = {total.values - before.values, total.bytes - before.bytes};
    grow(*anchor->size, std::exchange(anchor->innerAliases, 0));
  }

  void repeat(const yaml_char_t *name) {
    Anchor &anchor = find(name);
    anchor.innerAliases += !anchor.size;
    grow(anchor.size.value_or(Size{1, 0}), 1);
  }

  void grow(Size size, uint64_t times) {
    total.values += size.values * times;
    total.bytes += size.bytes * times;
  }

  llvm::StringMap<Anchor> anchors;
  std::vector<Open> open;
  Size total;
  size_t longest = 0;
};

} // namespace

bool checkYamlLimits(llvm::StringRef text, llvm::StringRef file,
                     Faults &faults) {
  // libyaml compares each with all before it, within one event.
  if (text.count("%TAG") > maxTagDirectives) {
    faults.add({file.str()},
               concat("expected at most ", maxTagDirectives,
                      " %TAG directives, found more; a policy needs none"));
    return false;
  }
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  llvm::scope_exit deleteParser([&] { yaml_parser_delete(&parser); });
  yaml_parser_set_input_string(&parser, text.bytes_begin(), text.size());
  Meter meter;
  for (yaml_event_t event; yaml_parser_parse(&parser, &event);) {
    llvm::scope_exit deleteEvent([&] { yaml_event_delete(&event); });
    if (event.type == YAML_STREAM_END_EVENT)
      break;
    meter.add(event);
    if (std::string excess = meter.findExcess(); !excess.empty()) {
      faults.add({file.str(), unsigned(event.start_mark.line + 1),
                  unsigned(event.start_mark.column + 1)},
                 "expected at most " + excess);
      return false;
    }
  }
  return true;
}

} // namespace diecast::policy
