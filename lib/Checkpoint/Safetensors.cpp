// Reads and writes one safetensors file.

#include "diecast/Checkpoint/Safetensors.h"

#include "diecast/Checkpoint/Header.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Json.h"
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

/// The format's other dtypes, which Diecast does not read as elements.
constexpr std::pair<std::string_view, int64_t> bitsOfOtherDTypes[] = {
    {"F4", 4},      {"F6_E2M3", 6},     {"F6_E3M2", 6},
    {"F8_E8M0", 8}, {"F8_E5M2FNUZ", 8}, {"C64", 64}};

std::optional<ElementType> findElementType(std::string_view dtype) {
  for (const Spelling &spelling : spellings)
    if (spelling.dtype == dtype)
      return spelling.element;
  return std::nullopt;
}

int64_t getBits(std::string_view dtype) {
  if (std::optional<ElementType> element = findElementType(dtype))
    return getBitWidth(element->type);
  for (const auto &[name, bits] : bitsOfOtherDTypes)
    if (name == dtype)
      return bits;
  throw Error(concat("safetensors has no dtype '", dtype, "'"));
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
    if (!item.is_number_unsigned() ||
        counts.emplace_back(getInteger(item).value_or(-1)) < 0)
      throw Error(concat("expected whole numbers from 0 in '", key, "'"));
  return counts;
}

FileTensor readEntry(const std::string &name, const Json &json,
                     int64_t dataOffset) {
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
  int64_t bits = *count * getBits(tensor.dtype);
  tensor.offset = dataOffset + range[0];
  tensor.bytes = range[1] - range[0];
  if (bits % 8 != 0 || bits / 8 != tensor.bytes)
    throw Error(concat("expected ", bits / 8,
                       bits % 8 ? " and part of a byte" : " bytes", " for ",
                       tensor.dtype, " ", printShape(tensor.shape), ", found ",
                       tensor.bytes));
  return tensor;
}

/// Requires each tensor to start where another ends, and returns where the last
/// does. Bytes that no tensor has are a sign that all the offsets are off.
int64_t findEnd(const std::vector<FileTensor> &tensors, int64_t dataOffset) {
  std::vector<const FileTensor *> order;
  order.reserve(tensors.size());
  for (const FileTensor &tensor : tensors)
    order.push_back(&tensor);
  std::ranges::sort(order, {}, [](const FileTensor *tensor) {
    return std::tie(tensor->offset, tensor->bytes, tensor->name);
  });
  int64_t end = dataOffset;
  for (size_t i = 0; i < order.size(); ++i) {
    if (order[i]->offset < end)
      throw Error(concat("tensors '", order[i - 1]->name, "' and '",
                         order[i]->name, "' overlap"));
    if (order[i]->offset > end)
      throw Error(concat("no tensor has the ", order[i]->offset - end,
                         " bytes before '", order[i]->name, "'"));
    end += order[i]->bytes;
  }
  return end;
}

std::map<std::string, std::string> readMetadata(const Json &header) {
  auto metadata = header.find(metadataKey);
  if (metadata == header.end() || metadata->is_null())
    return {};
  if (!metadata->is_object() ||
      !std::ranges::all_of(*metadata, &Json::is_string))
    throw Error(concat("expected an object of strings as '", metadataKey, "'"));
  return metadata->get<std::map<std::string, std::string>>();
}

std::vector<FileTensor> readEntries(const std::string &header) {
  // The parser would take it for the end of the text.
  if (size_t at = header.find('\0'); at != std::string::npos)
    throw Error(concat("invalid JSON at byte ", at + 1, ": a zero byte"));
  Json json = parseJson(header, maxTensors);
  if (!json.is_object())
    throw Error("expected a JSON object");
  auto metadata = std::make_shared<const std::map<std::string, std::string>>(
      readMetadata(json));
  std::vector<FileTensor> tensors;
  for (const auto &[name, value] : json.items()) {
    if (name == metadataKey)
      continue;
    try {
      tensors.push_back(readEntry(name, value, lengthBytes + header.size()));
    } catch (const Error &error) {
      throw Error(concat("tensor '", name, "': ", error.what()));
    }
    tensors.back().metadata = metadata;
  }
  return tensors;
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
  DType type = getElementType().type;
  readBytes(countBytes(type, first), countBytes(type, count), destination);
}

void FileTensor::readBytes(int64_t first, int64_t count,
                           void *destination) const {
  if (!memory)
    file->read(offset + first, count, destination);
  else if (count > 0 && memory->device)
    memory->download(destination, memory->data + first, count);
  else if (count > 0)
    std::memcpy(destination, memory->data + first, count);
}

std::string FileTensor::readBytes(int64_t first, int64_t count) const {
  std::string text(count, '\0');
  readBytes(first, count, text.data());
  return text;
}

std::string FileTensor::describe() const {
  return concat("tensor '", name, "'",
                file ? concat(" in '", file->getPath().string(), "'") : "");
}

FileTensor viewAsFileTensor(const TensorView &tensor) {
  return {.name = tensor.name,
          .dtype = std::string(spell(tensor.element)),
          .shape = tensor.shape,
          .bytes = tensor.getByteSize(),
          .memory = LentMemory{static_cast<const std::byte *>(tensor.data)}};
}

std::vector<FileTensor> openSafetensors(const std::filesystem::path &path) {
  auto file = std::make_shared<const InputFile>(path);
  std::string header = readHeader(*file);
  std::vector<FileTensor> tensors;
  int64_t end = 0;
  try {
    tensors = readEntries(header);
    end = findEnd(tensors, lengthBytes + std::ssize(header));
  } catch (const Error &error) {
    throw refuse(*file, concat("has a damaged header: ", error.what(),
                               "; download or write it again"));
  }
  if (end > file->getSize())
    throw cutOff(*file, end);
  if (end < file->getSize())
    throw refuse(*file, concat("is damaged: its header accounts for ", end,
                               " bytes, and it has ", file->getSize(),
                               "; download or write it again"));
  for (FileTensor &tensor : tensors)
    tensor.file = file;
  return tensors;
}

std::string printHeader(std::span<const TensorView> tensors, bool forPyTorch,
                        const std::map<std::string, std::string> &metadata) {
  Json json = Json::object();
  if (forPyTorch)
    json[metadataKey] = {{"format", "pt"}};
  for (const auto &[key, text] : metadata)
    json[metadataKey][key] = text;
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
    return std::pair(-getBitWidth(tensor.element.type), tensor.name);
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
