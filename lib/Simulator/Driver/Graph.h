// CUDA graphs, whose nodes here are all kernels.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_GRAPH_H
#define DIECAST_LIB_SIMULATOR_DRIVER_GRAPH_H

#include "Driver/KernelRun.h"
#include "Driver/Stream.h"

namespace diecast::simulator {

struct GraphNode {
  KernelCall call;
  std::vector<CUgraphNode> dependencies;
  CUgraph graph = nullptr;
};

/// It belongs to no context.
struct Graph {
  /// Each comes after those that it depends on.
  std::vector<CUgraphNode> nodes;
};

/// A snapshot of a graph, which later changes to that do not reach.
struct ExecutableGraph {
  int device = 0;
  std::map<CUgraphNode, KernelCall> calls;
  /// In which they run.
  std::vector<CUgraphNode> order;
  /// The end of its latest launch.
  Mark mark;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_GRAPH_H
