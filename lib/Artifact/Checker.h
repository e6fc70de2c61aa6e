// What the parts of a schedule's verifier share. All of it throws Error.

#ifndef DIECAST_LIB_ARTIFACT_CHECKER_H
#define DIECAST_LIB_ARTIFACT_CHECKER_H

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Artifact/Schedule.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast::schedule {

/// Knows which item of a schedule is being checked, and names it in errors.
struct Checker {
  template <typename... Pieces>
  void require(bool holds, const Pieces &...pieces) const {
    if (!holds)
      throw Error(concat("invalid schedule: ",
                         section ? concat(section, " ", position, ": ") : "",
                         pieces..., "; compile the model again"));
  }

  template <typename List>
  auto &get(List &list, uint64_t id, const char *what) const {
    require(id < list.size(), "there is no ", what, " ", id);
    return list[id];
  }

  template <typename Item, typename Function>
  void forEach(const char *name, const std::vector<Item> &items,
               Function check) {
    section = name;
    for (position = 0; position < items.size(); ++position)
      check(items[position]);
  }

  void checkSizes(const std::vector<SizeId> &ids) const {
    for (SizeId id : ids)
      get(schedule.sizes, id, "size");
  }

  void checkPlain(DType type) const {
    require(isPlainFloat(type), "expected fp32, bf16 or fp16, found ",
            getName(type));
  }

  bool isGpu() const { return gpuabi::findTarget(schedule.target); }
  DType getType(BufferId id) const { return schedule.buffers[id].type; }

  const Schedule &schedule;
  const char *section = nullptr;
  size_t position = 0;
};

/// For each parameter, the group that gathers it.
using GroupOfParameter = std::vector<std::optional<GroupId>>;

/// Checks the lists that steps refer to.
GroupOfParameter verifyTables(const Schedule &schedule);

/// Checks the dtypes, sizes and windows of a step whose buffers and parameters
/// are known to exist.
void verifyOperands(const Checker &place, const Step &step);

} // namespace diecast::schedule

#endif // DIECAST_LIB_ARTIFACT_CHECKER_H
