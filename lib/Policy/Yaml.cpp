// Reads one YAML document into a tree with places, aliases and merges resolved.

#include "Yaml.h"

#include "YamlLimits.h"
#include "diecast/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ConvertUTF.h"

#include <yaml.h>

using llvm::StringRef;

namespace diecast::policy {

const YamlNode *YamlNode::find(StringRef key) const {
  for (const Entry &entry : entries)
    if (entry.key->text == key)
      return entry.value;
  return nullptr;
}

std::string YamlNode::describe() const {
  if (type == Type::Scalar)
    return concat("'", text.substr(0, 80), text.size() > 80 ? "...'" : "'");
  if (type == Type::List)
    return items.empty() ? "an empty list" : "a list";
  return type == Type::Mapping ? "a mapping" : "no value";
}

/// Removes what editors add and libyaml refuses or miscounts: UTF-16, a byte
/// order mark, no-break spaces, and tabs before a comment, a line's end, or
/// the brace that opens JSON.
static std::string normalize(StringRef bytes) {
  std::string text;
  llvm::ArrayRef<char> raw(bytes.data(), bytes.size());
  if (!llvm::hasUTF16ByteOrderMark(raw) || bytes.size() % 2 != 0 ||
      !llvm::convertUTF16ToUTF8String(raw, text))
    text = bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  text = llvm::join(llvm::split(text, "\xC2\xA0"), " ");
  for (size_t start = 0; start < text.size();) {
    size_t end = std::min(text.find_first_not_of(" \t", start), text.size());
    if (end == text.size() || StringRef("#{\r\n").contains(text[end]))
      std::fill(&text[start], &text[end], ' ');
    start = std::min(text.find_first_of("\r\n", end), text.size()) + 1;
  }
  return text;
}

namespace {

class Reader {
public:
  Reader(StringRef bytes, StringRef file, Faults &faults)
      : text(normalize(bytes)), file(file), faults(faults) {
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(
        &parser, reinterpret_cast<const unsigned char *>(text.data()),
        text.size());
  }
  ~Reader() { yaml_parser_delete(&parser); }

  std::vector<YamlNode> read();

private:
  bool load(yaml_document_t &document);
  void reportSyntaxError();
  void copy(const yaml_node_t &from, YamlNode &to);
  void checkKeys(YamlNode &mapping);
  void merge(YamlNode &mapping, unsigned depth);

  Place locate(const yaml_mark_t &mark) const {
    return {file.str(), unsigned(mark.line + 1), unsigned(mark.column + 1)};
  }

  std::string text;
  StringRef file;
  Faults &faults;
  yaml_parser_t parser;
  std::vector<YamlNode> nodes;
};

} // namespace

bool Reader::load(yaml_document_t &document) {
  if (yaml_parser_load(&parser, &document))
    return true;
  reportSyntaxError();
  return false;
}

void Reader::reportSyntaxError() {
  StringRef problem = parser.problem ? parser.problem : "out of memory";
  StringRef context = parser.context ? parser.context : "";
  if (parser.error == YAML_READER_ERROR) {
    StringRef before = StringRef(text).take_front(parser.problem_offset);
    yaml_mark_t mark = {.line = before.count('\n'),
                        .column = before.size() - (before.rfind('\n') + 1)};
    return faults.add(locate(mark), "expected YAML text, found other bytes (" +
                                        problem +
                                        "); save the policy as UTF-8");
  }

  bool badAlias = context.contains("an alias");
  if (badAlias || problem.contains("undefined alias"))
    return faults.add(
        locate(badAlias ? parser.context_mark : parser.problem_mark),
        "expected a value, found an alias with no anchor; put a pattern that "
        "starts with '*' in quotes, as in \"*Norm\"");

  // libyaml may notice what is not YAML only some lines later.
  StringRef rest = text;
  for (size_t line = 0;; ++line, rest = rest.split('\n').second) {
    size_t column = rest.find_first_not_of(" \t");
    Place place = locate({.line = line, .column = column});
    if (rest.substr(column).starts_with("```"))
      return faults.add(place, "expected YAML, found a Markdown code fence; "
                               "remove the lines with ```");
    if (rest.substr(column).starts_with("//"))
      return faults.add(place,
                        "expected YAML, found '//'; a comment starts with '#'");
    if (line == parser.problem_mark.line)
      break;
  }
  if (parser.error == YAML_SCANNER_ERROR &&
      rest.substr(parser.problem_mark.column).starts_with('\t'))
    return faults.add(locate(parser.problem_mark),
                      "expected spaces, found a tab; indent YAML with spaces");

  std::string message = concat("invalid YAML: ", problem.str());
  // For a duplicate anchor, libyaml's context is the start of the sentence.
  if (context.contains("duplicate anchor"))
    message = concat("expected a new anchor name, found that of line ",
                     parser.context_mark.line + 1, "; rename one");
  else if (!context.empty())
    message += concat(" ", context.str(), " that starts on line ",
                      parser.context_mark.line + 1,
                      "; check indentation, brackets and quotes");
  faults.add(locate(parser.problem_mark), message);
}

void Reader::copy(const yaml_node_t &from, YamlNode &to) {
  to.place = locate(from.start_mark);
  if (from.type == YAML_SEQUENCE_NODE) {
    to.type = YamlNode::Type::List;
    const auto &items = from.data.sequence.items;
    for (int id : llvm::make_range(items.start, items.top))
      to.items.push_back(&nodes[id - 1]);
  } else if (from.type == YAML_MAPPING_NODE) {
    to.type = YamlNode::Type::Mapping;
    const auto &pairs = from.data.mapping.pairs;
    for (auto [key, value] : llvm::make_range(pairs.start, pairs.top))
      to.entries.push_back({&nodes[key - 1], &nodes[value - 1]});
  } else {
    const auto &scalar = from.data.scalar;
    to.text.assign(reinterpret_cast<const char *>(scalar.value), scalar.length);
    if (scalar.style != YAML_PLAIN_SCALAR_STYLE ||
        !llvm::is_contained({"", "~", "null", "Null", "NULL"}, to.text))
      to.type = YamlNode::Type::Scalar;
  }
}

void Reader::checkKeys(YamlNode &mapping) {
  llvm::StringMap<unsigned> lines;
  llvm::erase_if(mapping.entries, [&](const YamlNode::Entry &entry) {
    const YamlNode &key = *entry.key;
    if (key.type != YamlNode::Type::Scalar) {
      faults.add(key.place, "expected a key, found " + key.describe());
      return true;
    }
    auto [first, isNew] = lines.try_emplace(key.text, key.place.line);
    if (!isNew)
      faults.add(key.place,
                 concat("duplicate key ", key.describe(), ", first on line ",
                        first->second, "; keep one of them"));
    return !isNew;
  });
}

void Reader::merge(YamlNode &mapping, unsigned depth) {
  constexpr unsigned maxDepth = 64;
  const YamlNode *merged = mapping.find("<<");
  if (!merged)
    return;
  // Erasing first ends the recursion when a mapping merges itself.
  llvm::erase_if(mapping.entries,
                 [](const auto &entry) { return entry.key->text == "<<"; });
  if (depth > maxDepth)
    return faults.add(merged->place, concat("expected at most ", maxDepth,
                                            " nested '<<'; flatten them"));
  llvm::StringSet<> keys;
  for (const YamlNode::Entry &entry : mapping.entries)
    keys.insert(entry.key->text);
  bool isList = merged->type == YamlNode::Type::List;
  for (const YamlNode *source : isList ? merged->items : std::vector{merged}) {
    if (source->type != YamlNode::Type::Mapping) {
      faults.add(source->place,
                 "expected a mapping for '<<', found " + source->describe());
      continue;
    }
    merge(nodes[source - nodes.data()], depth + 1);
    for (YamlNode::Entry entry : source->entries)
      if (keys.insert(entry.key->text).second)
        mapping.entries.push_back(entry);
  }
}

std::vector<YamlNode> Reader::read() {
  yaml_document_t first, second;
  if (!checkYamlLimits(text, file, faults) || !load(first))
    return {};
  llvm::scope_exit deleteFirst([&] { yaml_document_delete(&first); });
  if (!load(second))
    return {};
  if (yaml_document_get_root_node(&second))
    faults.add(locate(second.start_mark),
               "expected one document, found a second document; remove the "
               "'---' and keep all rules in one list");
  yaml_document_delete(&second);

  nodes.resize(first.nodes.top - first.nodes.start);
  for (auto [index, node] : llvm::enumerate(nodes))
    copy(first.nodes.start[index], node);
  for (YamlNode &node : nodes)
    checkKeys(node);
  for (YamlNode &node : nodes)
    merge(node, 0);
  return std::move(nodes);
}

std::vector<YamlNode> readYaml(StringRef text, StringRef file, Faults &faults) {
  return Reader(text, file, faults).read();
}

} // namespace diecast::policy
