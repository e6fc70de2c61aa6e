// Reads and writes a manifest as JSON.

#include "diecast/Artifact/Manifest.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

namespace diecast {

constexpr const char *versionKey = "diecast_manifest";
constexpr size_t maxAxes = 64;

/// `offset` for the codes, and then `scale_offset` and the like.
static std::string getOffsetKey(Format format, size_t plane) {
  return plane == codesPlane ? "offset"
                             : format.getPlaneName(plane) + "_offset";
}

static std::string printTensor(const Manifest::Tensor &tensor) {
  const Encoding &encoding = tensor.encoding;
  std::string line;
  auto add = [&](std::string_view key, const Json &value) {
    line +=
        concat(line.empty() ? "{" : ", ", '"', key, "\": ", printJson(value));
  };
  add("name", tensor.name);
  if (!tensor.aliases.empty())
    add("aliases", tensor.aliases);
  add("kind", tensor.isBuffer ? "buffer" : "parameter");
  add("group", tensor.group);
  add("format", encoding.format.getName());
  add("shape", encoding.shape);
  for (size_t plane = 0; plane < tensor.offsets.size(); ++plane) {
    if (plane == scalePlane)
      add("scale_extents", encoding.group);
    add(getOffsetKey(encoding.format, plane), tensor.offsets[plane]);
  }
  if (!tensor.failOnOverflow || tensor.statesOverflow)
    add("overflow", tensor.failOnOverflow ? "error" : "saturate");
  return line + "}";
}

std::string Manifest::print() const {
  std::string text =
      concat("{\"", versionKey, "\": ", version, ", \"role\": \"",
             getName(role), "\", \"bytes\": ", bytes, ", \"tensors\": [");
  for (const Tensor &tensor : tensors)
    text += (&tensor == tensors.data() ? "\n" : ",\n") + printTensor(tensor);
  return text + "\n]}\n";
}

static std::string describe(const Json &value) {
  constexpr size_t longest = 60;
  std::string text = printJson(value);
  return text.size() > longest ? concat("a long ", value.type_name()) : text;
}

namespace {

/// An object, each of whose keys must be read.
class Fields {
public:
  Fields(const Json &object, std::string place)
      : object(object), place(std::move(place)) {
    if (!object.is_object())
      throw Error(concat("expected an object as ", this->place, ", found ",
                         describe(object)));
  }

  bool has(const char *key) const { return object.contains(key); }

  const Json &get(const char *key) {
    if (!has(key))
      throw Error(concat("expected the key '", key, "' in ", place));
    read.emplace_back(key);
    return object[key];
  }

  [[noreturn]] void refuse(const char *key, std::string_view expected) const {
    throw Error(concat("expected ", expected, " for '", key, "' of ", place,
                       ", found ", describe(object[key])));
  }

  std::string getText(const char *key) { return toText(key, get(key)); }
  int64_t getCount(const char *key) { return toCount(key, get(key)); }

  /// True for the second word.
  bool choose(const char *key, const char *first, const char *second) {
    std::string word = getText(key);
    if (word != first && word != second)
      refuse(key, concat("'", first, "' or '", second, "'"));
    return word == second;
  }

  const Json &getList(const char *key) {
    const Json &list = get(key);
    if (!list.is_array())
      refuse(key, "a list");
    return list;
  }

  std::vector<std::string> getTexts(const char *key) {
    std::vector<std::string> texts;
    for (const Json &item : getList(key))
      texts.push_back(toText(key, item));
    return texts;
  }

  std::vector<int64_t> getExtents(const char *key) {
    std::vector<int64_t> extents;
    for (const Json &item : getList(key))
      extents.push_back(toCount(key, item));
    if (extents.size() > maxAxes)
      refuse(key, concat("at most ", maxAxes, " axes"));
    return extents;
  }

  void finish() const {
    for (const auto &[key, value] : object.items())
      if (!std::ranges::count(read, key))
        throw Error(concat("found the unexpected key '", key, "' in ", place));
  }

private:
  std::string toText(const char *key, const Json &value) const {
    if (!value.is_string())
      refuse(key, "text");
    return value.get<std::string>();
  }

  int64_t toCount(const char *key, const Json &value) const {
    int64_t count = getInteger(value).value_or(-1);
    if (count < 0)
      refuse(key, "whole numbers from 0");
    return count;
  }

  const Json &object;
  std::string place;
  std::vector<std::string> read;
};

} // namespace

static Format readFormat(Fields &fields) {
  std::string name = fields.getText("format");
  if (std::optional<Format> format = Format::parse(name))
    return *format;
  if (std::optional<DType> type = parseDType(name))
    return {*type};
  fields.refuse("format", "a format such as bf16, mxfp8 or int64");
}

static Manifest::Tensor readTensor(const Json &object, size_t index) {
  Fields fields(object, concat("tensor ", index));
  Manifest::Tensor tensor;
  tensor.name = fields.getText("name");
  if (fields.has("aliases"))
    tensor.aliases = fields.getTexts("aliases");
  tensor.isBuffer = fields.choose("kind", "parameter", "buffer");
  tensor.group = fields.getText("group");
  Format format = tensor.encoding.format = readFormat(fields);
  tensor.encoding.shape = fields.getExtents("shape");
  for (size_t plane = 0; plane < format.getNumPlanes(); ++plane) {
    if (plane == scalePlane)
      tensor.encoding.group = fields.getExtents("scale_extents");
    tensor.offsets.push_back(
        fields.getCount(getOffsetKey(format, plane).c_str()));
  }
  tensor.statesOverflow = fields.has("overflow");
  tensor.failOnOverflow =
      !tensor.statesOverflow || fields.choose("overflow", "saturate", "error");
  fields.finish();
  return tensor;
}

static void checkVersion(const Json &root) {
  if (!root.is_object() || !root.contains(versionKey))
    throw Error(concat("expected an object with the key '", versionKey,
                       "'; `diecast manifest` writes one"));
  int64_t found = getInteger(root[versionKey]).value_or(0);
  if (found != Manifest::version)
    throw Error(concat("expected version ", Manifest::version,
                       ", found version ", describe(root[versionKey]),
                       found > Manifest::version
                           ? "; upgrade Diecast, or make it again with this one"
                           : ""));
}

static Manifest readManifest(std::string_view text) {
  if (std::ssize(text) > Manifest::maxTextBytes)
    throw Error(concat("expected at most ", Manifest::maxTextBytes >> 20,
                       " MiB, found more"));
  Json root = parseJson(text, Manifest::maxTensors);
  checkVersion(root);
  Fields fields(root, "the manifest");
  fields.get(versionKey);
  bool isWire = fields.choose("role", "storage", "wire");
  int64_t bytes = fields.getCount("bytes");
  std::vector<Manifest::Tensor> tensors;
  for (const Json &object : fields.getList("tensors"))
    tensors.push_back(readTensor(object, tensors.size()));
  fields.finish();

  // Only one layout is valid, so no two tensors can overlap.
  Manifest manifest(isWire ? Manifest::Role::Wire : Manifest::Role::Storage,
                    tensors);
  auto compare = [](int64_t expected, int64_t found, const auto &...what) {
    if (expected != found)
      throw Error(concat("expected ", expected, " as ", what..., ", found ",
                         found,
                         "; make the manifest again, and do not edit it"));
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Manifest::Tensor &placed = manifest.getTensors()[i];
    if (placed.name != tensors[i].name)
      throw Error(concat("expected the tensors of group '", placed.group,
                         "' together, found '", tensors[i].name,
                         "' among them"));
    for (size_t plane = 0; plane < placed.offsets.size(); ++plane) {
      std::string what = getOffsetKey(placed.encoding.format, plane);
      std::ranges::replace(what, '_', ' ');
      compare(placed.offsets[plane], tensors[i].offsets[plane], "the ", what,
              " of '", placed.name, "'");
    }
  }
  compare(manifest.getByteSize(), bytes, "the size in bytes");
  return manifest;
}

Manifest Manifest::parse(std::string_view text, std::string_view file) {
  try {
    return readManifest(text);
  } catch (const Error &error) {
    throw Error(
        concat("cannot read the manifest '", file, "': ", error.what()));
  }
}

} // namespace diecast
