// Turns one policy file's YAML into rules, and checks all that needs no model.

#include "Parse.h"

#include "Yaml.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace diecast::policy {

using Words = std::vector<std::string>;
using Type = YamlNode::Type;

static const Words kindNames = {"weight", "embedding", "bias", "other",
                                "buffer"};
static const Words plainNames = {"fp32", "bf16", "fp16"};
static const Words fieldKeys = {
    "storage", "compute", "output", "math",     "gather", "reduce", "wire",
    "frozen",  "skip",    "unit",   "overflow", "group",  "reshard"};

StringRef getName(Kind kind) { return kindNames[static_cast<size_t>(kind)]; }

static std::string listChoices(llvm::ArrayRef<std::string> words) {
  std::string most = llvm::join(words.drop_back(), ", ");
  return most.empty() ? words.back() : most + " or " + words.back();
}

static std::string suggest(const YamlNode &node, const Words &words) {
  if (node.type != Type::Scalar)
    return "";
  return "; did you mean '" + *findNearest(node.text, words) + "'?";
}

static Words getFormatNames() {
  Words names;
  for (Format format : Format::getAll())
    names.push_back(format.getName());
  return names;
}

namespace {

class Parser {
public:
  explicit Parser(Faults &faults) : faults(faults) {}
  PolicyFile parse(const YamlNode &root);

private:
  bool checkVersion(const YamlNode &root);
  Rule parseRule(const YamlNode &node);
  void parseEntry(const YamlNode &key, const YamlNode &value, Rule &rule);
  void checkRule(const YamlNode &node, const Rule &rule);
  std::vector<const YamlNode *> readStrings(StringRef key,
                                            const YamlNode &value);
  std::optional<size_t> readChoice(StringRef key, const YamlNode &value,
                                   const Words &choices);
  std::optional<bool> readBool(StringRef key, const YamlNode &value);
  std::optional<DType> readDType(StringRef key, const YamlNode &value,
                                 const Words &choices);
  std::optional<Format> readFormat(StringRef key, const YamlNode &value);
  std::optional<std::string> readGroup(StringRef key, const YamlNode &value);

  void expect(const llvm::Twine &what, StringRef key, const YamlNode &found,
              const llvm::Twine &advice = "") {
    faults.add(found.place, "expected " + what + " for '" + key + "', found " +
                                found.describe() + advice);
  }

  void rejectKey(const YamlNode &key, const Words &keys) {
    bool lacksSpace = StringRef(key.text).contains(':');
    faults.add(key.place,
               "unknown key " + key.describe() +
                   (lacksSpace ? "; put a space after the key's colon"
                               : suggest(key, keys)));
  }

  Faults &faults;
};

} // namespace

std::vector<const YamlNode *> Parser::readStrings(StringRef key,
                                                  const YamlNode &value) {
  std::vector strings = value.items.empty() ? std::vector{&value} : value.items;
  llvm::erase_if(strings, [&](const YamlNode *item) {
    if (item->type == Type::Scalar && !item->text.empty())
      return false;
    expect("a string or a list of strings", key, *item);
    return true;
  });
  return strings;
}

std::optional<size_t> Parser::readChoice(StringRef key, const YamlNode &value,
                                         const Words &choices) {
  auto found = llvm::find(choices, toLower(value.text));
  if (found != choices.end())
    return found - choices.begin();
  expect(listChoices(choices), key, value, suggest(value, choices));
  return std::nullopt;
}

static std::optional<bool> parseBool(StringRef text) {
  // YAML 1.1, which PyYAML reads, has these further spellings.
  std::string word = toLower(text);
  if (llvm::is_contained({"true", "yes", "on"}, word))
    return true;
  if (llvm::is_contained({"false", "no", "off"}, word))
    return false;
  return std::nullopt;
}

std::optional<bool> Parser::readBool(StringRef key, const YamlNode &value) {
  std::optional<bool> flag = parseBool(value.text);
  if (!flag)
    expect("true or false", key, value);
  return flag;
}

std::optional<std::string> Parser::readGroup(StringRef key,
                                             const YamlNode &value) {
  auto [before, after] = StringRef(value.text).split("{block}");
  auto isPlain = [](StringRef text) {
    return text.find_first_of("{}*:") == StringRef::npos;
  };
  if (value.type == Type::Scalar && !value.text.empty() &&
      !parseBool(value.text) && isPlain(before) && isPlain(after))
    return value.text;
  expect("a name", key, value,
         "; write one such as 'head', or \"{block}.mlp\" for a group in each "
         "repeated block");
  return std::nullopt;
}

std::optional<DType> Parser::readDType(StringRef key, const YamlNode &value,
                                       const Words &choices) {
  std::optional<Format> format = Format::parse(value.text);
  if (format && llvm::is_contained(choices, format->getName()))
    return format->element;
  std::string advice = format ? "" : suggest(value, choices);
  if (format && isFp8(format->element))
    advice = "; fp8 is a format for 'storage', 'gather' and 'wire'";
  expect(listChoices(choices), key, value, advice);
  return std::nullopt;
}

std::optional<Format> Parser::readFormat(StringRef key, const YamlNode &value) {
  if (std::optional<Format> format = Format::parse(value.text))
    return format;
  auto [element, scaling] = StringRef(value.text).split(':');
  std::optional<DType> type = parseDType(element);
  // A pasted spelling of the element would outweigh a misspelt scaling.
  YamlNode respelt = value;
  if (type)
    respelt.text = concat(getName(*type), value.text.substr(element.size()));
  else if (element.equals_insensitive("fp8"))
    respelt.text = "fp8_e4m3" + value.text.substr(element.size());
  expect("a format", key, value, suggest(respelt, getFormatNames()));
  return std::nullopt;
}

void Parser::parseEntry(const YamlNode &keyNode, const YamlNode &value,
                        Rule &rule) {
  StringRef key = keyNode.text;
  if (auto *it = llvm::find(selectorKeys, key); it != selectorKeys.end()) {
    for (const YamlNode *item : readStrings(key, value)) {
      if (auto pattern = Pattern::parse(item->text, item->place))
        rule.patterns[it - selectorKeys.begin()].push_back(std::move(*pattern));
      else
        faults.add(item->place, toString(pattern.takeError()));
    }
  } else if (key == "kind") {
    for (const YamlNode *item : readStrings(key, value))
      if (std::optional<size_t> index = readChoice(key, *item, kindNames))
        rule.kinds.push_back(static_cast<Kind>(*index));
  } else if (key == "storage") {
    rule.storage = readFormat(key, value);
  } else if (key == "gather") {
    rule.gather = readFormat(key, value);
  } else if (key == "wire") {
    rule.wire = readFormat(key, value);
  } else if (key == "compute") {
    rule.compute = readDType(key, value, plainNames);
  } else if (key == "output") {
    rule.output = readDType(key, value, plainNames);
  } else if (key == "reduce") {
    rule.reduce = readDType(key, value, plainNames);
  } else if (key == "math") {
    rule.fp32Math = readDType(key, value, {"fp32"}).has_value();
  } else if (key == "frozen") {
    rule.frozen = readBool(key, value);
  } else if (key == "group") {
    rule.group = readGroup(key, value);
  } else if (key == "reshard") {
    rule.reshard = readBool(key, value);
  } else if (key == "skip") {
    rule.skip = readBool(key, value);
  } else if (key == "unit") {
    rule.unit = readBool(key, value);
  } else if (key == "optional") {
    rule.optional = readBool(key, value);
  } else if (key == "overflow") {
    rule.failOnOverflow = readChoice(key, value, {"saturate", "error"}) == 1u;
  } else {
    Words keys = fieldKeys;
    llvm::append_range(keys, selectorKeys);
    keys.insert(keys.end(), {"kind", "optional"});
    rejectKey(keyNode, keys);
  }
}

void Parser::checkRule(const YamlNode &node, const Rule &rule) {
  auto has = [&](StringRef key) { return node.find(key) != nullptr; };
  if (llvm::none_of(selectorKeys, has) && !has("kind"))
    faults.add(node.place,
               "expected a selector (name, module, class, function or kind), "
               "found none; 'module: \"*\"' selects everything");
  else if (has("unit") && !rule.has(ByModule) && !rule.has(ByClass))
    faults.add(node.find("unit")->place,
               "'unit' applies to modules; select them by 'module' or 'class'");
  if (llvm::none_of(fieldKeys, has))
    faults.add(node.place, "expected a field to set (" +
                               listChoices(fieldKeys) + "), found none");
  if (has("math") && (has("name") || has("kind")))
    faults.add(node.find("math")->place,
               "'math' applies to ops, which 'name' and 'kind' do not select; "
               "give it a rule with 'module', 'class' or 'function' alone");
}

Rule Parser::parseRule(const YamlNode &node) {
  Rule rule;
  rule.place = node.place;
  size_t numFaults = faults.size();
  if (node.type != Type::Mapping)
    faults.add(node.place, "expected a rule such as '{kind: weight, storage: "
                           "bf16}', found " +
                               node.describe());
  for (auto [key, value] : node.entries)
    if (!faults.isFull())
      parseEntry(*key, *value, rule);
  // What seems to be missing may be what was misspelt.
  if (faults.size() == numFaults && !faults.isFull())
    checkRule(node, rule);
  return rule;
}

bool Parser::checkVersion(const YamlNode &root) {
  const YamlNode *version = root.find("version");
  double number = 0;
  if (!version || (llvm::to_float(version->text, number) && number == 1))
    return true;
  expect("1", "version", *version,
         number > 1 ? "; this policy needs a newer diecast" : "");
  return false;
}

PolicyFile Parser::parse(const YamlNode &root) {
  PolicyFile policy;
  if (root.type != Type::Mapping) {
    faults.add(root.place,
               "expected a mapping with 'version: 1' and 'rules', found " +
                   root.describe());
    return policy;
  }
  // The keys of another version mean nothing to this one.
  if (!checkVersion(root))
    return policy;

  size_t numFaults = faults.size();
  const Words keys = {"version", "extends", "rules"};
  for (const YamlNode::Entry &entry : root.entries)
    if (!llvm::is_contained(keys, entry.key->text) && !faults.isFull())
      rejectKey(*entry.key, keys);
  if (faults.size() == numFaults && !root.find("version"))
    faults.add(root.place, "expected the key 'version', found none; start the "
                           "policy with 'version: 1'");

  if (const YamlNode *bases = root.find("extends");
      bases && (bases->type != Type::List || !bases->items.empty()))
    for (const YamlNode *base : readStrings("extends", *bases))
      policy.bases.push_back({base->text, base->place});
  if (const YamlNode *rules = root.find("rules")) {
    if (rules->type != Type::List && rules->type != Type::Null)
      expect("a list", "rules", *rules, "; start each rule with '- '");
    for (const YamlNode *node : rules->items)
      if (!faults.isFull())
        policy.rules.push_back(parseRule(*node));
  }
  return policy;
}

PolicyFile parseFile(StringRef text, StringRef file, Faults &faults) {
  size_t numFaults = faults.size();
  std::vector<YamlNode> nodes = readYaml(text, file, faults);
  if (!nodes.empty())
    return Parser(faults).parse(nodes.front());
  if (faults.size() == numFaults)
    faults.add({file.str(), 1, 1},
               "expected a policy, found an empty file; the policy that "
               "changes nothing is 'version: 1'");
  return {};
}

} // namespace diecast::policy
