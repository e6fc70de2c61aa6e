// Reads one YAML document into a tree with places, aliases and merges resolved.

#ifndef DIECAST_LIB_POLICY_YAML_H
#define DIECAST_LIB_POLICY_YAML_H

#include "Faults.h"

namespace diecast::policy {

struct YamlNode {
  enum class Type : uint8_t { Null, Scalar, List, Mapping };

  struct Entry {
    const YamlNode *key;
    const YamlNode *value;
  };

  /// The value of a mapping's key, or null.
  const YamlNode *find(llvm::StringRef key) const;

  /// For the "found ..." of a message.
  std::string describe() const;

  Type type = Type::Null;
  Place place;
  std::string text;
  std::vector<const YamlNode *> items;
  /// Keys are distinct scalars, and include those that `<<` brings in.
  std::vector<Entry> entries;
};

/// The nodes of the text's document, its root first. They point at each other,
/// so the vector can be moved but not copied. It is empty if there is no
/// document, or if a fault kept it from being read.
std::vector<YamlNode> readYaml(llvm::StringRef text, llvm::StringRef file,
                               Faults &faults);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_YAML_H
