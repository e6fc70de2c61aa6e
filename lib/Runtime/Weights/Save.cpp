// Writes a session's weights as it holds them, one tensor at a time.

#include "Weights/Save.h"

#include "Weights/GatheredScales.h"
#include "Weights/MarkTensors.h"
#include "diecast/Checkpoint/Header.h"
#include "diecast/Checkpoint/Marks.h"
#include "diecast/Checkpoint/Scales.h"

#include <set>

namespace diecast {
namespace {

using namespace schedule;

std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

class Saver {
public:
  Saver(const Schedule &schedule, const Backend &backend, World &world)
      : schedule(schedule), backend(backend), world(world),
        layout(schedule, world.getSize()), trainable(findTrainable(schedule)) {
    for (const Parameter &parameter : schedule.parameters)
      names.insert(parameter.names.begin(), parameter.names.end());
    for (const Resident &resident : schedule.residents)
      names.insert(resident.names.begin(), resident.names.end());
    for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
      addParameter(id);
    for (size_t i = 0; i < schedule.residents.size(); ++i)
      addResident(i);
    for (size_t i = 0, count = entries.size(); i < count; ++i)
      addMarkTensor(entries[i]);
    // Readers that map the file then find every tensor aligned.
    std::ranges::sort(entries, {}, [](const Entry &entry) {
      return std::pair(-getByteWidth(entry.tensor.element.type),
                       entry.tensor.name);
    });
  }

  void write(const std::string &path) const {
    std::optional<OutputFile> file;
    world.together([&] {
      std::vector<TensorView> tensors;
      tensors.reserve(entries.size());
      for (const Entry &entry : entries)
        tensors.push_back(entry.tensor);
      if (world.getLocalRanks().front() == 0 || !path.empty())
        file.emplace(path).append(
            printHeader(tensors, /*forPyTorch=*/true, metadata));
    });
    for (const Entry &entry : entries) {
      std::vector<std::byte> bytes;
      world.together([&] { bytes.resize(entry.tensor.getByteSize()); });
      entry.fill(bytes);
      world.together([&] {
        if (file)
          file->append(asText(bytes));
      });
    }
    world.together([&] {
      if (file)
        file->commit();
    });
  }

private:
  using Bytes = std::span<std::byte>;

  struct Entry {
    TensorView tensor;
    /// Collective.
    std::function<void(Bytes)> fill;
  };

  /// If `codes` have a formatsMark. The tensor is filled after them, as it has
  /// the narrowest dtype and a longer name.
  void addMarkTensor(Entry &codes) {
    auto formats = metadata.find(formatsMark + codes.tensor.name);
    if (formats == metadata.end())
      return;
    auto mark =
        std::make_shared<std::string>(printMarkTensor("", formats->second));
    codes.fill = [fill = codes.fill, mark, formats](Bytes whole) {
      fill(whole);
      *mark = printMarkTensor(asText(whole), formats->second);
    };
    entries.push_back({{concat(codes.tensor.name, markTensorSuffix),
                        {DType::I8, /*isUnsigned=*/true},
                        {std::ssize(*mark)}},
                       [mark](Bytes bytes) {
                         std::memcpy(bytes.data(), mark->data(), bytes.size());
                       }});
  }

  void addParameter(ParameterId id) {
    const Parameter &parameter = schedule.parameters[id];
    ParameterId originalId = parameter.copyOf.value_or(id);
    const Parameter &original = schedule.parameters[originalId];
    bool isTrainable = std::ranges::binary_search(trainable, originalId);
    bool isStoredFormKept = isTrainable || original.storage == original.gather;
    // Loading makes every other form from the stored one, as it did before.
    if (parameter.copyOf && isStoredFormKept)
      return;
    const std::string &own = parameter.names.front();
    if (isTrainable) {
      entries.push_back(
          {{own, {parameter.storage.format.element}, parameter.storage.shape},
           [this, id](Bytes whole) {
             backend.getMasters().gather(id, whole.data(), world);
           }});
      return;
    }
    const Encoding &encoding = parameter.gather;
    TensorView codes =
        addPlane(parameter.copyOf ? nameCopy(own, id) : own, id, codesPlane);
    if (!isStoredFormKept)
      metadata[formatsMark + codes.name] = describeFormats(parameter);
    if (!encoding.format.isScaled())
      return;
    metadata[groupMark + codes.name] = printShape(encoding.group);
    for (size_t plane = scalePlane; plane < encoding.format.getNumPlanes();
         ++plane)
      addPlane(plane == scalePlane
                   ? nameScales(codes)
                   : codes.name + "_" + encoding.format.getPlaneName(plane),
               id, plane);
  }

  TensorView addPlane(std::string name, ParameterId id, size_t plane) {
    entries.push_back(
        {viewPlane(std::move(name), schedule.parameters[id].gather, plane),
         [this, id, plane](Bytes whole) {
           gatherPlane(layout, id, plane, backend, world, whole);
         }});
    return entries.back().tensor;
  }

  /// The model may have a tensor of its own under the usual name.
  std::string nameScales(const TensorView &codes) const {
    std::vector<std::string> choices =
        listScaleNames(codes.name, viewAsFileTensor(codes));
    auto free = std::ranges::find_if(choices, [&](const std::string &name) {
      return !names.contains(name);
    });
    return free == choices.end() ? choices.front() : *free;
  }

  void addResident(size_t position) {
    const Resident &resident = schedule.residents[position];
    entries.push_back({{resident.names.front(),
                        {schedule.buffers[resident.buffer].type},
                        resident.shape},
                       [this, position](Bytes whole) {
                         world.together([&] {
                           backend.readResident(position, whole.data());
                         });
                       }});
  }

  const Schedule &schedule;
  const Backend &backend;
  World &world;
  WeightLayout layout;
  std::vector<ParameterId> trainable;
  std::set<std::string> names;
  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata = {{"producer", sessionProducer}};
};

} // namespace

void saveWeights(const Schedule &schedule, const Backend &backend, World &world,
                 const std::string &path) {
  Saver(schedule, backend, world).write(path);
}

} // namespace diecast
