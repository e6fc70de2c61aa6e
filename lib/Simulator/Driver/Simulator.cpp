// The process's one machine, the way into it, and the simulator's own calls.

#include "diecast/Simulator/Simulator.h"

#include "Driver/Machine.h"

#include <algorithm>
#include <mutex>
#include <thread>

using namespace diecast::simulator;

namespace {

struct Process {
  std::mutex mutex;
  std::shared_ptr<Machine> machine;
  std::string counters;
};

} // namespace

static thread_local std::string lastFault;

static Process &getProcess() {
  // Never destroyed, since other threads and destructors call in during exit.
  static auto *process = new Process;
  return *process;
}

void diecast::simulator::pauseCall() {
  getProcess().mutex.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  getProcess().mutex.lock();
}

CUresult diecast::simulator::catchFaults(const char *name,
                                         const std::function<void()> &body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal &refusal) {
    lastFault = join(name, ": ", refusal.what());
    return refusal.code;
  } catch (const std::bad_alloc &) {
    lastFault = join(name, ": the host is out of memory");
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception &finding) {
    // It is about earlier work, and not about the call that happens to tell.
    lastFault = finding.what();
    return CUDA_ERROR_LAUNCH_FAILED;
  }
}

CUresult
diecast::simulator::callEarly(const char *name,
                              const std::function<void(Machine &)> &body) {
  Process &process = getProcess();
  std::lock_guard lock(process.mutex);
  return catchFaults(name, [&] {
    if (!process.machine)
      process.machine = std::make_shared<Machine>(1, 80);
    // A copy, since another thread may reset while this call pauses.
    body(*std::shared_ptr(process.machine));
  });
}

CUresult diecast::simulator::call(const char *name,
                                  const std::function<void(Machine &)> &body) {
  return callEarly(name, [&](Machine &machine) {
    require(machine.isInitialised, CUDA_ERROR_NOT_INITIALIZED,
            "expected cuInit to be called first");
    body(machine);
  });
}

int diecastSimulatorReset(int devices, int capability) {
  Process &process = getProcess();
  std::lock_guard lock(process.mutex);
  return CUDA_SUCCESS != catchFaults("the simulator", [&] {
           process.machine = std::make_shared<Machine>(devices, capability);
           Machine::getCurrentHandle() = nullptr;
           lastFault.clear();
         });
}

int diecastSimulatorJoin(int devices, int capability) {
  bool serves = false;
  callEarly(__func__, [&](Machine &machine) {
    Machine wanted(devices, capability);
    serves = &machine.chip == &wanted.chip &&
             machine.contexts.size() >= wanted.contexts.size() &&
             std::ranges::any_of(machine.contexts, &Context::retained);
  });
  return serves ? 0 : diecastSimulatorReset(devices, capability);
}

const char *diecastSimulatorGetFault() { return lastFault.c_str(); }

void diecastSimulatorName(uint64_t address, const char *name) {
  callEarly(__func__, [&](Machine &machine) {
    machine.memory.getRange(address, 0).allocation->setName(&at(name));
  });
}

uint64_t diecastSimulatorAdopt(int device, void *data, uint64_t size) {
  uint64_t address = 0;
  call(__func__, [&](Machine &machine) {
    machine.getDevice(device);
    requireValue(data && size, "expected memory, and a size above 0");
    std::span bytes(static_cast<std::byte *>(data), size);
    address = machine.memory
                  .add(std::make_shared<Allocation>(Allocation::Kind::Device,
                                                    device, bytes))
                  .address;
    machine.counters.count(&Counters::Calls::allocations);
  });
  return address;
}

bool diecastSimulatorGiveBack(uint64_t address, const void *data) {
  bool isFree = true;
  callEarly(__func__, [&](Machine &machine) {
    Allocation *allocation = machine.memory.find(address);
    // A later machine uses the same addresses for other memory.
    if (!allocation || allocation->data != data)
      return;
    // Waiting could take a finding away from the call that it belongs to.
    isFree = machine.scheduler.markEnds(allocation->device).empty();
    if (isFree)
      machine.memory.free(*allocation);
  });
  return isFree;
}

const char *diecastSimulatorGetCounters() {
  std::string &text = getProcess().counters;
  callEarly(__func__, [&](Machine &machine) {
    text = machine.counters.toJson(machine.memory);
  });
  return text.c_str();
}

void diecastSimulatorClearCounters() {
  callEarly(__func__,
            [](Machine &machine) { machine.counters.clear(machine.memory); });
}

void diecastSimulatorPauseCounters(bool paused) {
  callEarly(__func__,
            [&](Machine &machine) { machine.counters.isPaused = paused; });
}
