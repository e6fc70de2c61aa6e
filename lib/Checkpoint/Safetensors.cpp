// Reads and writes one safetensors file.

#include "diecast/Checkpoint/Safetensors.h"

#include "Checkpoint/Header.h"
#include "Support/Json.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <cstring>

namespace diecast {
namespace {

constexpr int64_t lengthBytes = sizeof(uint64_t);
constexpr const char *metadataKey = "__metadata__";

struct Spelling {
  std::string_view dtype;
  ElementType element;
};

constexpr Spelling spellings[] = {
    {"F32", {DType::F32}},       {"BF16", {DType::BF16}},
    {"F16", {DType::F16}},       {"F8_E4M3", {DType::E4M3}},
    {"F8_E5M2", {DType::E5M2}},  {"F8_E4M3FNUZ", {DType::E4M3FNUZ}},
    {"F64", {DType::F64}},       {"BOOL", {DType::Bool}},
    {"I64", {DType::I64}},       {"I32", {DType::I32}},
    {"I16", {DType::I16}},       {"I8", {DType::I8}},
    {"U64", {DType::I64, true}}, {"U32", {DType::I32, true}},
    {"U16", {DType::I16, true}}, {"U8", {DType::I8, true}},
};

std::optional<ElementType> findElementType(std::string_view dtype) {
  for (const Spelling &spelling : spellings)
    if (spelling.dtype == dtype)
      return spelling.element;
  return std::nullopt;
}

std::string_view spell(ElementType element) {
  for (const Spelling &spelling : spellings)
    if (spelling.element.type == element.type &&
        spelling.element.isUnsigned == element.isUnsigned)
      return spelling.dtype;
  throw Error(concat("safetensors has no dtype ", element.getName()));
}

Error refuse(const InputFile &file, std::string_view reason) {
  return Error(concat("'", file.getPath().string(), "' ", reason));
}

Error cutOff(const InputFile &file, uint64_t expected) {
  return refuse(file, concat("is cut off: expected at least ", expected,
                             " bytes, found ", file.getSize(),
                             "; download or copy it again"));
}

/// Says what a file that has no safetensors header is instead.
Error identify(const InputFile &file, std::string_view start) {
  if (start.starts_with("version https://git-lfs"))
    return refuse(file, "is a Git LFS pointer, not the data; run `git lfs "
                        "pull` in its repository");
  bool isBarePickle =
      start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (start.starts_with("PK\3\4") || isBarePickle)
    return refuse(file, "is a pickle or zip archive, as torch.save writes, not "
                        "a safetensors file; load it in Python and save it "
                        "with safetensors.torch.save_file");
  if (std::ssize(start) <= lengthBytes)
    return cutOff(file, lengthBytes + 2);
  return refuse(file, "is not a safetensors file: expected a length and a JSON "
                      "header at its start");
}

std::string readHeader(const InputFile &file) {
  std::string start = file.read(0, std::min<int64_t>(file.getSize(), 64));
  if (std::ssize(start) <= lengthBytes)
    throw identify(file, start);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), lengthBytes);
  size_t opening = start.find_first_not_of(" \t\r\n", lengthBytes);
  if (opening != std::string::npos && start[opening] != '{')
    throw identify(file, start);
  if (length > uint64_t(maxHeaderBytes))
    throw refuse(file, concat("is damaged: expected a header of at most ",
                              maxHeaderBytes, " bytes, found a length of ",
                              length, "; download or write it again"));
  if (lengthBytes + int64_t(length) > file.getSize())
    throw cutOff(file, lengthBytes + length);
  return file.read(lengthBytes, length);
}

std::vector<int64_t> readCounts(const Json &entry, const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    throw Error(concat("expected a list '", key, "'"));
  std::vector<int64_t> counts;
  for (const Json &item : *list)
    if (counts.emplace_back(getInteger(item).value_or(-1)) < 0)
      throw Error(concat("expected whole numbers from 0 in '", key, "'"));
  return counts;
}

/// A tensor, and where it ends.
struct Entry {
  FileTensor tensor;
  int64_t end = 0;
};

Entry readEntry(const std::string &name, const Json &json, int64_t dataOffset) {
  auto dtype = json.find("dtype");
  if (dtype == json.end() || !dtype->is_string())
    throw Error("expected a string 'dtype'");
  FileTensor tensor{.name = name,
                    .dtype = dtype->get<std::string>(),
                    .shape = readCounts(json, "shape")};
  std::optional<int64_t> count = countElements(tensor.shape);
  if (!count)
    throw Error("its shape has too many elements");
  std::vector<int64_t> range = readCounts(json, "data_offsets");
  if (range.size() != 2 || range[0] > range[1] ||
      range[1] > INT64_MAX - dataOffset)
    throw Error(concat("expected a start and an end in 'data_offsets', found ",
                       printShape(range)));
  if (std::optional<ElementType> element = findElementType(tensor.dtype)) {
    int64_t bytes = *count * getByteWidth(element->type);
    if (bytes != range[1] - range[0])
      throw Error(concat("expected ", bytes, " bytes for ", tensor.dtype, " ",
                         printShape(tensor.shape), ", found ",
                         range[1] - range[0]));
  }
  tensor.offset = dataOffset + range[0];
  tensor.bytes = range[1] - range[0];
  return {std::move(tensor), dataOffset + range[1]};
}

void checkDisjoint(const std::vector<Entry> &entries) {
  std::vector<const Entry *> order;
  for (const Entry &entry : entries)
    if (entry.end > entry.tensor.offset)
      order.push_back(&entry);
  std::ranges::sort(order, {}, [](const Entry *entry) {
    return std::tie(entry->tensor.offset, entry->tensor.name);
  });
  for (size_t i = 1; i < order.size(); ++i)
    if (order[i]->tensor.offset < order[i - 1]->end)
      throw Error(concat("tensors '", order[i - 1]->tensor.name, "' and '",
                         order[i]->tensor.name, "' overlap"));
}

std::vector<Entry> readEntries(const std::string &header) {
  Json json = parseJson(header, maxTensors);
  if (!json.is_object())
    throw Error("expected a JSON object");
  std::vector<Entry> entries;
  for (const auto &[name, value] : json.items()) {
    if (name == metadataKey)
      continue;
    try {
      entries.push_back(readEntry(name, value, lengthBytes + header.size()));
    } catch (const Error &error) {
      throw Error(concat("tensor '", name, "': ", error.what()));
    }
  }
  checkDisjoint(entries);
  return entries;
}

} // namespace

ElementType FileTensor::getElementType() const {
  if (std::optional<ElementType> element = findElementType(dtype))
    return *element;
  throw Error(concat(describe(), " has dtype ", dtype,
                     ", which Diecast does not read; save it as a float, "
                     "integer or boolean tensor"));
}

void FileTensor::read(int64_t first, int64_t count, void *destination) const {
  int64_t width = getByteWidth(getElementType().type);
  file->read(offset + first * width, count * width, destination);
}

std::string FileTensor::describe() const {
  return concat("tensor '", name, "' in '", file->getPath().string(), "'");
}

std::vector<FileTensor> openSafetensors(const std::filesystem::path &path) {
  auto file = std::make_shared<const InputFile>(path);
  std::string header = readHeader(*file);
  std::vector<Entry> entries;
  try {
    entries = readEntries(header);
  } catch (const Error &error) {
    throw refuse(*file, concat("has a damaged header: ", error.what(),
                               "; download or write it again"));
  }
  std::vector<FileTensor> tensors;
  int64_t end = 0;
  for (Entry &entry : entries) {
    end = std::max(end, entry.end);
    tensors.emplace_back(std::move(entry.tensor)).file = file;
  }
  if (end > file->getSize())
    throw cutOff(*file, end);
  return tensors;
}

std::string printHeader(std::span<const TensorView> tensors, bool forPyTorch) {
  Json json = Json::object();
  if (forPyTorch)
    json[metadataKey] = {{"format", "pt"}};
  int64_t end = 0;
  for (const TensorView &tensor : tensors) {
    if (tensor.name == metadataKey || json.contains(tensor.name))
      throw Error(concat("cannot write a tensor named '", tensor.name,
                         "': the name is taken; give each its own"));
    json[tensor.name] = {{"dtype", spell(tensor.element)},
                         {"shape", tensor.shape},
                         {"data_offsets", {end, end + tensor.getByteSize()}}};
    end += tensor.getByteSize();
  }
  std::string header = printJson(json);
  uint64_t length = roundUp(header.size(), lengthBytes);
  header.resize(length, ' ');
  return std::string(reinterpret_cast<const char *>(&length), lengthBytes) +
         header;
}

void writeSafetensors(std::span<const TensorView> tensors, OutputFile &file) {
  // Wide dtypes go first, so that readers which map the file find every tensor
  // aligned.
  std::vector<TensorView> order(tensors.begin(), tensors.end());
  std::ranges::sort(order, {}, [](const TensorView &tensor) {
    return std::pair(-getByteWidth(tensor.element.type), tensor.name);
  });
  file.append(printHeader(order, /*forPyTorch=*/false));
  for (const TensorView &tensor : order)
    file.append(
        {static_cast<const char *>(tensor.data), size_t(tensor.getByteSize())});
}

void writeSafetensors(std::span<const TensorView> tensors,
                      const std::filesystem::path &path) {
  OutputFile file(path);
  writeSafetensors(tensors, file);
  file.commit();
}

} // namespace diecast
