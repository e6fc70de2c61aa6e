// Loads a module, and runs the blocks of a launch.

#include "Program.h"

#include "Ptx/Assembler.h"
#include "Ptx/Block.h"
#include "Ptx/Message.h"

#include <cstring>
#include <numeric>

namespace diecast::simulator::ptx {
namespace {

class RunningGrid : public Grid {
public:
  RunningGrid(const Code &code, Launch launch, Device &device,
              KernelCounters &counters);
  Progress advance() override;

private:
  void startNext(Block &block);

  Context context;
  std::vector<std::unique_ptr<Block>> resident;
  uint64_t blockCount;
  uint64_t started = 0;
  /// Blocks start in steps of `stride`, which visit each once.
  uint64_t next = 0;
  uint64_t stride = 1;
};

class LoadedKernel : public Kernel {
public:
  explicit LoadedKernel(Code assembled) : code(std::move(assembled)) {
    name = code.name;
    parameters = code.parameters;
    staticSharedBytes = code.staticSharedBytes;
  }

  std::unique_ptr<Grid> start(Launch launch, Device &device,
                              KernelCounters &counters) const override;

private:
  Code code;
};

} // namespace

RunningGrid::RunningGrid(const Code &code, Launch launch, Device &device,
                         KernelCounters &counters)
    : context{code, std::move(launch), device, counters} {
  auto [x, y, z] = context.launch.grid;
  blockCount = uint64_t(x) * y * z;
  if (!blockCount)
    return;
  next = context.random() % blockCount;
  do
    stride = context.random() % blockCount + 1;
  while (std::gcd(stride, blockCount) != 1);
}

void RunningGrid::startNext(Block &block) {
  auto [x, y, z] = context.launch.grid;
  block.start(
      {uint32_t(next % x), uint32_t(next / x % y), uint32_t(next / x / y)});
  next = (next + stride) % blockCount;
  ++started;
}

Grid::Progress RunningGrid::advance() {
  while (started < blockCount &&
         std::ssize(resident) <
             std::max<int64_t>(context.launch.residentBlocks, 1))
    startNext(*resident.emplace_back(std::make_unique<Block>(context)));
  context.hasProgressed = false;
  for (std::unique_ptr<Block> &block : resident) {
    Progress progress = block->advance();
    context.hasProgressed |= progress != Progress::Waiting;
    if (progress == Progress::Done && started < blockCount)
      startNext(*block);
    else if (progress == Progress::Done)
      block.reset();
  }
  std::erase(resident, nullptr);
  if (resident.empty())
    return Progress::Done;
  return context.hasProgressed ? Progress::Running : Progress::Waiting;
}

std::unique_ptr<Grid> LoadedKernel::start(Launch launch, Device &device,
                                          KernelCounters &counters) const {
  auto fail = [&](const auto &...parts) {
    throw Fault(concat("kernel '", name, "': expected ", parts...));
  };
  uint64_t threads =
      uint64_t(launch.block[0]) * launch.block[1] * launch.block[2];
  uint64_t limit = std::min<uint64_t>(code.maxThreads, maxWarps * warpSize);
  if (code.requiredBlock && launch.block != *code.requiredBlock)
    fail("a block of ", *code.requiredBlock, " as .reqntid says, found ",
         launch.block);
  if (!threads || threads > limit)
    fail("a block of 1 to ", limit, " threads, found ", launch.block);
  if (launch.parameters.size() < code.parameterBytes)
    fail(code.parameterBytes, " bytes of parameters, found ",
         launch.parameters.size());
  return std::make_unique<RunningGrid>(code, std::move(launch), device,
                                       counters);
}

static Globals allocateGlobals(const Module &module,
                               const VariableAllocator &allocate) {
  Globals globals;
  std::unordered_map<std::string_view, uint64_t> addresses;
  for (const Variable &variable : module.variables) {
    if (variable.space != Space::Global || variable.isExternal)
      continue;
    std::vector<std::byte> contents(variable.bytes);
    size_t size = variable.type.getBytes();
    if (variable.initialiser.size() * size > contents.size())
      failLine(variable.line, "'", variable.name,
               "' has more values than elements");
    std::byte *to = contents.data();
    for (const Operand &value : variable.initialiser) {
      if (!value.isNumber() && !addresses.contains(value.name))
        failLine(variable.line,
                 "expected a number or an earlier variable, found '",
                 value.name, "'");
      uint64_t bits = value.isNumber() ? value.getBits(variable.type)
                                       : addresses[value.name] + value.value;
      std::memcpy(to, &bits, size);
      to += size;
    }
    globals[&variable] = addresses[variable.name] =
        allocate(variable.name, contents);
  }
  return globals;
}

} // namespace diecast::simulator::ptx

namespace diecast::simulator {

std::vector<std::unique_ptr<Kernel>>
loadProgram(std::string_view ptx, int capability,
            const VariableAllocator &allocate) {
  ptx::Module module = ptx::parseModule(ptx);
  const ptx::Target &target = module.target;
  if (target.isSpecific ? target.capability != capability
                        : target.capability > capability)
    throw Fault(ptx::concat("expected a .target that sm_", capability,
                            " can run, found ", target.name));
  ptx::Globals globals = ptx::allocateGlobals(module, allocate);
  std::vector<std::unique_ptr<Kernel>> kernels;
  for (const ptx::Function &function : module.functions)
    if (function.isKernel)
      kernels.push_back(std::make_unique<ptx::LoadedKernel>(
          ptx::assemble(module, function, globals)));
  return kernels;
}

} // namespace diecast::simulator
