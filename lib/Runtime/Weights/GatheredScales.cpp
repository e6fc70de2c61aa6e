// Joins the ranks' plain grids of scales, and only then pads them.

#include "Weights/GatheredScales.h"

#include "diecast/Numerics/ScaleLayout.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;

static ParameterId findForm(const Schedule &schedule, const std::string &name,
                            bool backward) {
  bool exists = false;
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    const Parameter &parameter = schedule.parameters[id];
    if (!std::ranges::count(parameter.names, name))
      continue;
    if (parameter.copyOf.has_value() == backward)
      return id;
    exists = true;
  }
  throw Error(exists ? concat("'", name,
                              "' has no separate form for the backward pass; "
                              "only mxfp8 with a backward use has one")
                     : concat("the model has no parameter '", name, "'"));
}

static PaddedScales arrange(const Parameter &parameter,
                            const std::string &name) {
  const ScaleLayout *layout = ScaleLayout::find(name);
  if (!layout) {
    std::vector<std::string> names;
    for (const ScaleLayout &known : ScaleLayout::getAll())
      names.emplace_back(known.name);
    throw Error(concat("expected one of the scale layouts ", printNames(names),
                       ", or a GPU target, found '", name, "'"));
  }
  if (std::optional<PaddedScales> padded = layout->arrange(parameter.gather))
    return *padded;
  throw Error(concat("expected a matrix or a stack in mxfp8, but '",
                     parameter.names.front(), "' is gathered as ",
                     parameter.gather.format.getName(), " ",
                     printShape(parameter.gather.shape)));
}

void gatherPlane(const WeightLayout &layout, ParameterId id, size_t plane,
                 const Backend &backend, World &world,
                 std::span<std::byte> whole) {
  const auto &[group, slot] = layout.getPlacement(id);
  if (!group || slot.planes[plane].spansRows)
    return world.together([&] {
      backend.readPlane(id, plane, group ? world.getLocalRanks().front() : 0,
                        whole.data());
    });
  world.together([&] {
    for (int64_t rank : world.getLocalRanks())
      if (Stretch own = layout.getStretch(id, plane, rank); own.bytes > 0)
        backend.readPlane(id, plane, rank, &whole[own.offset]);
  });
  world.gatherInPlace(whole, layout.getStretch(id, plane, 0).bytes);
}

ArrangedScales gatherScales(const Schedule &schedule, const std::string &name,
                            const std::string &layout, bool backward,
                            const Backend &backend, World &world) {
  PaddedScales padded;
  std::vector<std::byte> grid;
  ArrangedScales result;
  ParameterId id = 0;
  world.together([&] {
    id = findForm(schedule, name, backward);
    padded = arrange(schedule.parameters[id], layout);
    grid.resize(
        schedule.parameters[id].gather.getPlane(scalePlane).getByteSize());
    result = {padded.getShape(), std::vector<std::byte>(padded.getSize())};
  });
  world.requireSame(id, "choice of parameter");
  gatherPlane(WeightLayout(schedule, world.getSize()), id, scalePlane, backend,
              world, grid);
  padded.apply(grid.data(), result.bytes.data());
  return result;
}

} // namespace diecast
