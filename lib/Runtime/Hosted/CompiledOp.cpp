// Launches the generated kernels of one op on its caller's memory and stream.
//
// All that a call writes besides its result is in its workspace. So calls share
// nothing, wait for nothing, and can be captured in a graph.

#include "OpGpu.h"

#include "CUDA/KernelCall.h"
#include "CUDA/Tables.h"
#include "Plan/Sizes.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"

namespace diecast {
namespace {

using namespace schedule;
using cuda::LaunchTables;

class CompiledOp final : public GpuOp {
public:
  CompiledOp(OpShape given, std::shared_ptr<const Gpu> shared,
             Artifact compiled)
      : GpuOp(std::move(given), std::move(shared)),
        artifact(checkArtifact(std::move(compiled))),
        schedule(artifact.schedule),
        device(*gpu->driver, gpu->device.getOrdinal(), artifact),
        rowsPerShard(ShardLayout({&shape.weight, 1}, 1, gpuabi::shardAlignment)
                         .getSlot(0)
                         .rowsPerRank) {}

  int64_t getWorkspaceBytes(int64_t rows) const override {
    checkRows(rows);
    InputShapes shapes = getShapes(rows);
    std::vector<CUdeviceptr> addresses;
    return layOut(Sizes(schedule, shapes), 0, addresses);
  }

private:
  struct Argument {
    DType type;
    /// -1 stands for the rows.
    std::vector<int64_t> shape;
    const void *data;
  };

  /// In the order of printSource.
  std::vector<Argument> listInputs(const Operands &operands) const {
    std::vector<Argument> inputs;
    if (shape.isProduct())
      inputs.push_back({shape.input, {-1, window.k}, operands.input});
    if (shape.takesIndices())
      inputs.push_back({DType::I64, {-1}, operands.indices});
    if (shape.bias)
      inputs.push_back({*shape.bias, {window.n}, operands.bias});
    return inputs;
  }

  /// Another op's kernels would reach past the ends of this one's operands.
  Artifact checkArtifact(Artifact compiled) const {
    const Schedule &found = compiled.schedule;
    auto fits = [&](const Input &input, const Argument &wanted) {
      return input.shape == wanted.shape &&
             found.buffers[input.buffer].type == wanted.type;
    };
    auto isLaunch = [](const Step &step) {
      return std::holds_alternative<Launch>(step);
    };
    if (!gpuabi::findTarget(found.target) || found.parameters.size() != 1 ||
        found.parameters[0].gather != shape.weight ||
        !std::ranges::equal(found.inputs, listInputs({}), fits) ||
        found.outputs.size() != 1 ||
        found.buffers[found.outputs[0].buffer].type != shape.result ||
        !found.residents.empty() || !std::ranges::all_of(found.steps, isLaunch))
      throw Error("expected the artifact that the op's source gives for a GPU, "
                  "found another");
    return compiled;
  }

  InputShapes getShapes(int64_t rows) const {
    InputShapes shapes;
    for (const Input &input : schedule.inputs)
      std::ranges::replace(shapes.emplace_back(input.shape), -1, rows);
    return shapes;
  }

  int64_t getBytes(const Sizes &sizes, BufferId id) const {
    const Buffer &buffer = schedule.buffers[id];
    return countBytes(buffer.type, sizes.getExtent(buffer.elements));
  }

  /// Puts the tables at `start`, and after them each buffer that is not the
  /// caller's. Returns the bytes of all.
  int64_t layOut(const Sizes &sizes, CUdeviceptr start,
                 std::vector<CUdeviceptr> &addresses) const {
    addresses.resize(schedule.buffers.size());
    int64_t end = sizeof(LaunchTables);
    for (const Step &step : schedule.steps)
      for (BufferId id : std::get<Launch>(step).results)
        if (id != schedule.outputs[0].buffer) {
          end = roundUp(end, gpuabi::shardAlignment);
          addresses[id] = start + end;
          end += getBytes(sizes, id);
        }
    return end;
  }

  Losses queue(const Operands &operands, CUdeviceptr workspace,
               CUstream stream) const override {
    auto getAddress = std::bit_cast<CUdeviceptr, const void *>;
    const cuda::Driver &driver = *gpu->driver;
    InputShapes shapes = getShapes(operands.rows);
    Sizes sizes(schedule, shapes);
    std::vector<CUdeviceptr> addresses;
    layOut(sizes, workspace, addresses);
    for (size_t position = 0; const Argument &input : listInputs(operands))
      addresses[schedule.inputs[position++].buffer] = getAddress(input.data);
    addresses[schedule.outputs[0].buffer] = getAddress(operands.result);

    LaunchTables tables{
        .shard = {getAddress(operands.codes), getAddress(operands.scales)},
        .status = {}};
    CUdeviceptr status = workspace + offsetof(LaunchTables, status);
    std::vector<cuda::KernelCall> calls;
    for (const Step &each : schedule.steps) {
      const auto &step = std::get<Launch>(each);
      auto variant = std::ranges::find_if(step.variants, [&](const Variant &v) {
        return sizes.get(v.blocks) != 0;
      });
      if (variant == step.variants.end())
        continue;
      if (sizes.get(variant->blocks) > INT32_MAX)
        sizes.refuse("a kernel would need more blocks than a GPU can launch");
      const Kernel &kernel = schedule.kernels[variant->kernel];

      // These are in the order that GpuABI.h gives.
      std::vector<uint64_t> values;
      for (const auto *buffers : {&step.inputs, &step.results})
        for (BufferId id : *buffers)
          values.push_back(addresses[id]);
      for (SizeId id : step.sizes)
        values.push_back(sizes.get(id));
      if (!step.reads.empty())
        values.insert(values.end(), {workspace + offsetof(LaunchTables, shard),
                                     uint64_t(rowsPerShard), 0, 0});
      // Only the one step that reads the weight has boxes.
      if (kernel.inputBox.rows || kernel.shardBox.rows) {
        tables.maps[0] =
            cuda::encodeMap(driver, kernel.inputBox, addresses[step.inputs[0]],
                            getBytes(sizes, step.inputs[0]));
        tables.maps[1] =
            cuda::encodeMap(driver, kernel.shardBox, tables.shard.data,
                            shape.weight.getCodes().getByteSize());
        values.push_back(workspace + offsetof(LaunchTables, maps));
      }
      values.insert(values.end(), {status, 0});
      calls.push_back({device.getFunction(variant->kernel),
                       unsigned(sizes.get(variant->blocks)),
                       unsigned(kernel.threads), unsigned(kernel.sharedBytes),
                       std::move(values)});
    }

    gpu->writeTables(workspace, tables, stream);
    for (const cuda::KernelCall &call : calls)
      call.launch(driver, stream);
    if (shape.takesIndices())
      gpu->trapOnFailure(status, stream);
    return {};
  }

  const Artifact artifact;
  const Schedule &schedule;
  /// The same GPU, with the artifact's kernels.
  const cuda::Device device;
  const int64_t rowsPerShard;
};

} // namespace

std::unique_ptr<WeightOp>
createCompiledOp(OpShape shape, std::shared_ptr<const WeightOp::Gpu> gpu,
                 Artifact artifact) {
  return std::make_unique<CompiledOp>(std::move(shape), std::move(gpu),
                                      std::move(artifact));
}

} // namespace diecast
