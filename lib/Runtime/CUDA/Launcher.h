// Launches kernels, one by one or as a CUDA graph.

#ifndef DIECAST_LIB_RUNTIME_CUDA_LAUNCHER_H
#define DIECAST_LIB_RUNTIME_CUDA_LAUNCHER_H

#include "CUDA/KernelCall.h"
#include "diecast/CUDA/Device.h"

#include <list>
#include <span>

namespace diecast::cuda {

/// Graphs are built node by node. Capturing a stream would not work on the
/// legacy stream, and would restrict what the program's other threads may call.
/// Members need the device's Scope, and throw Error.
class Launcher {
public:
  using Calls = std::span<const KernelCall *const>;

  explicit Launcher(const Device &device)
      : device(device), driver(device.driver) {}

  void launch(const KernelCall &call, CUstream stream);

  /// Launches them in their order. It keeps a graph for each sequence of
  /// kernels, and changes only the nodes whose grid or arguments differ from
  /// that graph's last launch.
  void launchAll(Calls calls, CUstream stream);

private:
  struct Graph {
    /// The nodes belong to this, and an update names them, so it is kept.
    Owned<CUgraph> definition;
    Owned<CUgraphExec> executable;
    std::vector<CUgraphNode> nodes;
    /// What the nodes of `executable` hold.
    std::vector<KernelCall> calls;
  };

  bool isWorthBuilding(Calls calls) const;
  Graph build(Calls calls);
  void update(Graph &graph, Calls calls);

  const Device &device;
  const Driver &driver;
  /// The one that was launched last comes first.
  std::list<Graph> graphs;
  /// The kernels of the latest launchAll.
  std::vector<CUfunction> latest;
  std::vector<void *> pointers;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_LAUNCHER_H
