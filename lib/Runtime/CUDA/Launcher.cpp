// Builds, updates and launches the graphs of a rank's runs.

#include "CUDA/Launcher.h"

#include <algorithm>

namespace diecast::cuda {

/// The row count picks among a few tiles, so a model has only a few sequences.
constexpr size_t mostGraphs = 16;

void Launcher::launch(const KernelCall &call, CUstream stream) {
  CUDA_KERNEL_NODE_PARAMS node = call.describe(pointers);
  driver.check(driver.cuLaunchKernel(node.func, node.gridDimX, 1, 1,
                                     node.blockDimX, 1, 1, node.sharedMemBytes,
                                     stream, node.kernelParams, nullptr),
               "launch a kernel");
}

/// Building costs several times as much as launching. So the first run, which
/// may be the only one, does without, and a graph gives way to another only
/// when that comes twice in a row.
bool Launcher::isWorthBuilding(Calls calls) const {
  if (calls.size() < 2 || latest.empty())
    return false;
  return graphs.size() < mostGraphs ||
         std::ranges::equal(calls, latest, {}, &KernelCall::function);
}

Launcher::Graph Launcher::build(Calls calls) {
  const char *action = "build a CUDA graph";
  Graph graph;
  CUgraph definition = nullptr;
  driver.check(driver.cuGraphCreate(&definition, 0), action);
  graph.definition = {definition, device.getDeleter(driver.cuGraphDestroy)};
  // A chain, since kernels reuse each other's memory, and share the tickets.
  CUgraphNode previous = nullptr;
  for (const KernelCall *call : calls) {
    CUDA_KERNEL_NODE_PARAMS parameters = call->describe(pointers);
    CUgraphNode node = nullptr;
    driver.check(driver.cuGraphAddKernelNode(&node, definition,
                                             previous ? &previous : nullptr,
                                             previous ? 1 : 0, &parameters),
                 action);
    graph.nodes.push_back(node);
    graph.calls.push_back(*call);
    previous = node;
  }
  CUgraphExec executable = nullptr;
  driver.check(driver.cuGraphInstantiate(&executable, definition, 0), action);
  graph.executable = {executable, device.getDeleter(driver.cuGraphExecDestroy)};
  return graph;
}

/// An update does not affect launches that are queued or running, so there is
/// nothing to wait for.
void Launcher::update(Graph &graph, Calls calls) {
  for (size_t i = 0; i < calls.size(); ++i) {
    if (graph.calls[i] == *calls[i])
      continue;
    CUDA_KERNEL_NODE_PARAMS parameters = calls[i]->describe(pointers);
    driver.check(driver.cuGraphExecKernelNodeSetParams(
                     graph.executable.get(), graph.nodes[i], &parameters),
                 "update a CUDA graph");
    graph.calls[i] = *calls[i];
  }
}

void Launcher::launchAll(Calls calls, CUstream stream) {
  auto graph = std::ranges::find_if(graphs, [&](const Graph &known) {
    return std::ranges::equal(known.calls, calls, {}, &KernelCall::function,
                              &KernelCall::function);
  });
  if (graph == graphs.end() && isWorthBuilding(calls)) {
    // If that one is in flight, the driver frees it once it has ended.
    if (graphs.size() == mostGraphs)
      graphs.pop_back();
    graph = graphs.insert(graphs.begin(), build(calls));
  }
  latest.clear();
  for (const KernelCall *call : calls)
    latest.push_back(call->function);

  if (graph == graphs.end()) {
    for (const KernelCall *call : calls)
      launch(*call, stream);
    return;
  }
  graphs.splice(graphs.begin(), graphs, graph);
  update(*graph, calls);
  driver.check(driver.cuGraphLaunch(graph->executable.get(), stream),
               "launch a CUDA graph");
}

} // namespace diecast::cuda
