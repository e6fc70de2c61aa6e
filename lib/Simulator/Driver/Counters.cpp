// Writes the counters as JSON.

#include "Driver/Counters.h"

#include "Driver/Error.h"

#include <iomanip>

namespace diecast::simulator {

static std::string quote(const std::string &text) {
  std::string result = "\"";
  for (unsigned char c : text)
    if (c < ' ' || c == '"' || c == '\\')
      result += join("\\u", std::hex, std::setw(4), std::setfill('0'), int(c));
    else
      result += char(c);
  return result + '"';
}

static void append(std::string &list, const std::string &item) {
  list += (list.empty() ? "" : ",") + item;
}

static std::string listFields(const KernelCounters &counters) {
  return join("\"instructions\":", counters.instructions,
              ",\"tensor_core_instructions\":", counters.tensorCoreInstructions,
              ",\"bank_conflicts\":", counters.bankConflicts);
}

std::string Counters::toJson(const AddressSpace &memory) const {
  KernelCounters total;
  std::string kernelList, memoryList, linkList;
  for (const auto &[name, kernel] : kernels) {
    total.instructions += kernel.instructions;
    total.tensorCoreInstructions += kernel.tensorCoreInstructions;
    total.bankConflicts += kernel.bankConflicts;
    if (kernel.launches || kernel.instructions)
      append(kernelList, join(quote(name), ":{\"launches\":", kernel.launches,
                              ",", listFields(kernel), "}"));
  }

  Links links = transferred;
  int64_t toDevice = calls.hostToDeviceBytes, toHost = calls.deviceToHostBytes;
  for (const auto &allocation : memory.allocations) {
    if (!allocation->isListed)
      continue;
    int64_t read = 0, written = 0;
    for (const auto &[viewer, view] : allocation->views) {
      read += view.bytesRead;
      written += view.bytesWritten;
      links[{allocation->device, viewer}] += view.bytesRead;
      links[{viewer, allocation->device}] += view.bytesWritten;
    }
    if (allocation->isOnHost()) {
      toDevice += read;
      toHost += written;
      continue;
    }
    append(memoryList, join("{\"device\":", allocation->device,
                            ",\"name\":", quote(allocation->name),
                            ",\"size\":", allocation->size, ",\"read\":", read,
                            ",\"written\":", written, "}"));
  }
  for (const auto &[link, bytes] : links)
    if (bytes && link.first != link.second)
      append(linkList, join("{\"from\":", link.first, ",\"to\":", link.second,
                            ",\"bytes\":", bytes, "}"));

  return join("{", listFields(total), ",\"launches\":", calls.launches,
              ",\"graph_launches\":", calls.graphLaunches,
              ",\"graph_updates\":", calls.graphUpdates,
              ",\"graph_builds\":", calls.graphBuilds,
              ",\"synchronizations\":", calls.synchronizations,
              ",\"allocations\":", calls.allocations,
              ",\"tensor_maps\":", calls.tensorMaps,
              ",\"host_to_device_bytes\":", toDevice,
              ",\"device_to_host_bytes\":", toHost, ",\"kernels\":{",
              kernelList, "},\"memory\":[", memoryList, "],\"links\":[",
              linkList, "]}");
}

void Counters::clear(AddressSpace &memory) {
  for (auto &[name, kernel] : kernels)
    kernel = {};
  transferred.clear();
  calls = {};
  for (const auto &allocation : memory.allocations) {
    for (auto &[viewer, view] : allocation->views)
      view.bytesRead = view.bytesWritten = 0;
    allocation->isListed = !allocation->isFreed();
  }
}

} // namespace diecast::simulator
