// The driver's calls that build, update and launch graphs.

#include "Driver/Machine.h"

#include <algorithm>

using namespace diecast::simulator;

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    requireValue(!flags, "expected flags of 0, found ", flags);
    at(graph) = machine.graphs.add(std::make_shared<Graph>());
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&](Machine &machine) {
    for (CUgraphNode node : machine.graphs.get(graph)->nodes)
      machine.nodes.remove(node);
    machine.graphs.remove(graph);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode *result, CUgraph handle,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return call(__func__, [&](Machine &machine) {
    Graph &graph = *machine.graphs.get(handle);
    CUgraphNode &added = at(result);
    std::vector<CUgraphNode> earlier;
    for (size_t i = 0; i < count; ++i) {
      CUgraphNode node = (&at(dependencies))[i];
      requireValue(machine.nodes.get(node)->graph == handle,
                   "expected a dependency in this graph, found another's");
      requireValue(!std::ranges::count(earlier, node),
                   "expected each dependency once, found one twice");
      earlier.push_back(node);
    }
    added = machine.nodes.add(std::make_shared<GraphNode>(
        KernelCall(machine, at(parameters)), std::move(earlier), handle));
    graph.nodes.push_back(added);
  });
}

/// Of the nodes that are ready, the one that was added last goes first, so that
/// a dependency that is missing shows.
static std::vector<CUgraphNode> orderNodes(const Machine &machine,
                                           const Graph &graph) {
  std::map<CUgraphNode, size_t> unmet;
  std::multimap<CUgraphNode, CUgraphNode> dependents;
  std::vector<CUgraphNode> ready, order;
  for (CUgraphNode node : graph.nodes) {
    const auto &dependencies = machine.nodes.get(node)->dependencies;
    unmet[node] = dependencies.size();
    for (CUgraphNode earlier : dependencies)
      dependents.emplace(earlier, node);
    if (dependencies.empty())
      ready.push_back(node);
  }
  while (!ready.empty()) {
    // Handles rise in the order of their making.
    auto last = std::ranges::max_element(ready);
    order.push_back(*last);
    ready.erase(last);
    for (auto [next, end] = dependents.equal_range(order.back()); next != end;
         ++next)
      if (--unmet[next->second] == 0)
        ready.push_back(next->second);
  }
  return order;
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph handle,
                            unsigned long long flags) {
  return call(__func__, [&](Machine &machine) {
    require(!flags, CUDA_ERROR_NOT_SUPPORTED, "graph flags ", flags,
            " are not simulated");
    auto executable =
        std::make_shared<ExecutableGraph>(machine.getCurrent().device);
    executable->order = orderNodes(machine, *machine.graphs.get(handle));
    for (CUgraphNode node : executable->order) {
      const KernelCall &kernel = machine.nodes.get(node)->call;
      require(kernel.device == executable->device, CUDA_ERROR_NOT_SUPPORTED,
              "a graph with a kernel of another device is not simulated");
      executable->calls.emplace(node, kernel);
    }
    at(result) = machine.executables.add(std::move(executable));
    machine.counters.count(&Counters::Calls::graphBuilds);
  });
}

/// Launches that are queued have their own copies of the calls, and run on.
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&](Machine &machine) {
    machine.executables.remove(executable);
  });
}

CUresult
cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return call(__func__, [&](Machine &machine) {
    ExecutableGraph &executable = *machine.executables.get(handle);
    // The node has to be in the original graph still.
    machine.nodes.get(node);
    auto known = executable.calls.find(node);
    requireValue(known != executable.calls.end(),
                 "expected a node that the graph had when it was instantiated");
    KernelCall kernel(machine, at(parameters));
    requireValue(kernel.device == executable.device,
                 "expected a function of device ", executable.device,
                 ", as the node has, found one of device ", kernel.device);
    known->second = std::move(kernel);
    machine.counters.count(&Counters::Calls::graphUpdates);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return call(__func__, [&](Machine &machine) {
    ExecutableGraph &executable = *machine.executables.get(handle);
    const auto &stream = machine.getStream(streamHandle);
    require(stream->device == executable.device, CUDA_ERROR_NOT_SUPPORTED,
            "a graph on a stream of another device is not simulated");
    for (const auto &[node, kernel] : executable.calls)
      machine.functions.get(kernel.function);
    // It comes after its own earlier launches, on whichever stream.
    auto wait = std::make_unique<Operation>();
    wait->after = {executable.mark};
    machine.enqueue(streamHandle, std::move(wait));
    for (CUgraphNode node : executable.order)
      executable.calls.at(node).enqueue(machine, streamHandle);
    executable.mark = markEnd(stream);
    machine.counters.count(&Counters::Calls::graphLaunches);
  });
}
