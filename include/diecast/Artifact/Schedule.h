// The program that the runtime executes on each rank.

#ifndef DIECAST_ARTIFACT_SCHEDULE_H
#define DIECAST_ARTIFACT_SCHEDULE_H

#include "diecast/Numerics/MatrixScales.h"

#include <variant>

namespace diecast::schedule {

/// Positions in the lists of a Schedule.
using SizeId = uint32_t;
using BufferId = uint32_t;
using ParameterId = uint32_t;
using GroupId = uint32_t;
using KernelId = uint32_t;
using ReductionId = uint32_t;

/// One integer computed from the dimensions of the inputs. Its operands come
/// earlier in the list. Comparisons are signed and give 0 or 1.
struct Size {
  enum class Op : uint8_t {
    Constant, ///< `value`
    Dim,      ///< dimension `axis` of the input at position `value`
    Add,
    Sub,
    Mul,
    Div, ///< rounds towards zero
    FloorDiv,
    CeilDiv,
    Rem, ///< has the sign of the dividend
    Min,
    Max,
    Equal,
    Less,
    And,
    Or,
    Xor,
    Select, ///< operands[0] ? operands[1] : operands[2]
  };
  Op op = Op::Constant;
  int64_t value = 0;
  int64_t axis = 0;
  std::vector<SizeId> operands;
};

/// A run is refused, with `message`, unless `condition` is non-zero.
struct Check {
  SizeId condition = 0;
  std::string message;
};

/// Dense row-major memory. Unless it belongs to an input or a resident, it
/// lives in the arena from the step that writes it to the last that reads it.
struct Buffer {
  DType type = DType::F32;
  SizeId elements = 0;
};

struct Input {
  std::string name;
  /// -1 marks a dynamic dimension.
  std::vector<int64_t> shape;
  BufferId buffer = 0;
  /// If set, the only other element types that the input is widened from, by
  /// name: the original model would compute something else from the rest.
  std::optional<std::vector<std::string>> otherTypes = std::nullopt;
};

/// Outputs may share a buffer with each other, an input or a resident.
struct Output {
  std::string name;
  std::vector<SizeId> shape;
  BufferId buffer = 0;
};

/// A checkpoint tensor that no policy changes (integer, boolean or fp64). Every
/// rank loads all of it.
struct Resident {
  /// Its name, then its aliases.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
  BufferId buffer = 0;
};

/// A floating-point checkpoint tensor. Loading encodes it as `storage` and
/// then, if that differs, as `gather`, which is what steps read. One that is in
/// no group (a model's buffer, or a scalar) is held whole by every rank.
struct Parameter {
  /// Its name, then its aliases.
  std::vector<std::string> names;
  Encoding storage;
  Encoding gather;
  /// Fail when encoding clips a finite value, in place of a warning.
  bool failOnOverflow = false;
  /// Set if this is another gathered form of that earlier parameter (MXFP8's
  /// column-wise data), with the same names and storage.
  std::optional<ParameterId> copyOf = std::nullopt;
};

/// Parameters that are sharded by rows and share one all-gather.
struct Group {
  std::string name;
  std::vector<ParameterId> parameters;
};

/// `buffer` is dense, has the parameter's shape, and its dtype is the reduce
/// dtype. `parameter` is never a copy.
struct Gradient {
  ParameterId parameter = 0;
  BufferId buffer = 0;
};

/// Gradients of one dtype that share one reduce-scatter. A parameter that is
/// named here is trainable: each rank keeps its rows in `storage` format.
struct Reduction {
  std::string name;
  std::vector<Gradient> gradients;
};

/// The ABI of generated CPU code. It computes part `part` of `parts`, which are
/// independent, and returns 0 or one plus a position in Kernel::failures.
using KernelFunction = int32_t (*)(void *const *buffers, const int64_t *sizes,
                                   int64_t part, int64_t parts);

/// How a GPU kernel copies tiles of a row-major matrix by TMA: in boxes of
/// `rows` by `bytes`, swizzled by `bytes`, which is 64 or 128. The tensor map
/// sees the matrix as bytes.
struct Box {
  /// 0 if the kernel needs no tensor map of this matrix.
  int64_t rows = 0;
  int64_t bytes = 0;
  /// The bytes of one row of the matrix, a multiple of 16.
  int64_t pitch = 0;
};

struct Kernel {
  std::string symbol;
  std::vector<std::string> failures;
  /// The rest is for GPUs: a block's threads and dynamic shared memory, and the
  /// boxes of the launch's first input and of its parameters' shards.
  int64_t threads = 0;
  int64_t sharedBytes = 0;
  Box inputBox = {};
  Box shardBox = {};
};

/// Begins a group's all-gather. Several groups can be in flight or held, and
/// one that has been released can be gathered again.
struct GatherStart {
  GroupId group = 0;
};

/// After this step, and until Release, the group's parameters can be read.
struct GatherWait {
  GroupId group = 0;
};

struct Release {
  GroupId group = 0;
};

/// result = the whole parameter, decoded and rounded to the result's dtype.
struct Decode {
  ParameterId parameter = 0;
  BufferId result = 0;
};

/// result[i] = row indices[i] of the parameter, decoded and rounded to the
/// result's dtype. Indices are int64; one out of range fails the run.
struct Lookup {
  ParameterId parameter = 0;
  BufferId indices = 0;
  BufferId result = 0;
  std::string place;
};

/// result[m, n] = round(output, round(compute, input[m, k]) * weight +
/// bias[n]).
///
/// The weight is a window on the parameter, seen as [rows, columns], starting
/// at (firstRow, firstColumn): [n, k] if `contractionAxis` is 1, else [k, n].
/// Along the contraction its scale is constant, or differs at each position, or
/// at each 32 from the window's start, which is then a multiple of 32.
struct FusedGemm {
  ParameterId parameter = 0;
  int64_t contractionAxis = 1;
  int64_t firstRow = 0;
  int64_t firstColumn = 0;
  SizeId m = 0;
  int64_t n = 0;
  int64_t k = 0;
  DType compute = DType::F32;
  DType output = DType::F32;
  BufferId input = 0;
  std::optional<BufferId> bias;
  BufferId result = 0;
  /// m int64 numbers. If set, the parameter is a stack [E, a, b], and row i is
  /// multiplied by the window on its matrix experts[i]. A number out of range
  /// fails the run.
  std::optional<BufferId> experts = std::nullopt;
  /// How many of the parameter's leading axes count the rows, if not one.
  std::optional<int64_t> rowAxes = std::nullopt;

  WeightWindow getWindow() const {
    return {rowAxes.value_or(1),
            experts.has_value(),
            contractionAxis,
            firstRow,
            firstColumn,
            n,
            k};
  }
};

/// result[batch, m, n] = lhs[batch, m, k] * rhs, summed in fp32. `rhs` has the
/// dtype of `lhs`, and is [batch, n, k] if `contractionAxis` is 1, else
/// [batch, k, n]. Any extent can be zero.
struct Matmul {
  int64_t contractionAxis = 0;
  SizeId batch = 0;
  SizeId m = 0;
  SizeId n = 0;
  SizeId k = 0;
  BufferId lhs = 0;
  BufferId rhs = 0;
  BufferId result = 0;
  /// The rest is for schedules with reductions. If 0, `lhs` is [batch, k, m].
  std::optional<int64_t> lhsAxis = std::nullopt;
  /// If set, the operands may differ in dtype, and are rounded to this.
  std::optional<DType> compute = std::nullopt;
};

/// Calls generated code with `inputs`, then `results`, as its buffers. Results
/// overlap no other buffer of the call.
struct Dispatch {
  KernelId kernel = 0;
  std::vector<BufferId> inputs;
  std::vector<BufferId> results;
  std::vector<SizeId> sizes;
  /// Where in the model this comes from, for messages.
  std::string place;
};

/// What `diecast.merged_gemm` computes. The products share their input, and
/// none has experts.
struct MergedGemm {
  std::vector<FusedGemm> products;
  /// Its first inputs are the products' results, which nothing else reads. All
  /// its buffers have one length, which is also each of its sizes, and it can
  /// run on any stretch of them.
  std::optional<Dispatch> epilogue;
};

/// A parameter that a kernel reads through a table of shards.
struct ParameterRead {
  ParameterId parameter = 0;
  /// How many of its elements are read, each as often as it is.
  SizeId elements = 0;
};

/// One way to do a Launch.
struct Variant {
  KernelId kernel = 0;
  SizeId blocks = 0;
};

/// Runs the first variant that has any blocks, if there is one, with the
/// arguments that GpuABI.h lists. A GPU schedule has this step in place of the
/// six above. Results overlap no other buffer of the call.
struct Launch {
  std::vector<Variant> variants;
  std::vector<BufferId> inputs;
  std::vector<BufferId> results;
  std::vector<SizeId> sizes;
  std::vector<ParameterRead> reads;
  std::string place;
};

/// Begins a reduction, once in a run. Its buffers are read until the wait.
struct ReduceStart {
  ReductionId reduction = 0;
};

/// After this step, each rank has its rows of the gradients' mean over ranks.
struct ReduceWait {
  ReductionId reduction = 0;
};

/// A dense buffer, with a letter for each of its axes.
struct Operand {
  BufferId buffer = 0;
  std::string layout;
};

/// What `diecast.attention` computes. `heads` is a multiple of `keyHeads`, and
/// any other extent can be zero.
struct Attention {
  SizeId batch = 0;
  SizeId heads = 0;
  SizeId keyHeads = 0;
  SizeId queries = 0;
  SizeId keys = 0;
  SizeId depth = 0;
  SizeId valueDepth = 0;
  Operand query;
  Operand key;
  Operand value;
  std::optional<Operand> mask;
  Operand result;
  /// The bits of an fp32 number.
  uint32_t scale = 0;
  DType compute = DType::F32;
  DType scores = DType::F32;
  bool causal = false;
  bool safe = false;
  std::optional<SizeId> shift = std::nullopt;
  std::optional<SizeId> window = std::nullopt;
};

/// result[rows, columns] = state, but with part[rows, count] in the columns
/// from `first`. The result may lie where the state does.
struct Update {
  SizeId rows = 0;
  SizeId columns = 0;
  SizeId first = 0;
  SizeId count = 0;
  BufferId state = 0;
  BufferId part = 0;
  BufferId result = 0;
};

using Step = std::variant<GatherStart, GatherWait, Release, Decode, Lookup,
                          FusedGemm, Matmul, Dispatch, Launch, ReduceStart,
                          ReduceWait, Attention, Update, MergedGemm>;

struct Schedule {
  /// `cpu`, or one of gpuabi::targets.
  std::string target = "cpu";
  /// For a CPU, the architecture of the generated code (`x86_64`, `aarch64`),
  /// and the extensions that it needs (`avx2`, `fma`, `f16c`).
  std::string architecture;
  std::vector<std::string> features;
  /// How many ranks run unless the user asks for another number. Nothing else
  /// here depends on it.
  int64_t ranks = 1;

  std::vector<Size> sizes;
  std::vector<Check> checks;
  std::vector<Buffer> buffers;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Resident> residents;
  std::vector<Parameter> parameters;
  std::vector<Group> groups;
  std::vector<Kernel> kernels;
  std::vector<Step> steps;
  std::vector<Reduction> reductions = {};
  /// The names of the model's tensors that no step reads, by which loading
  /// tells them from another model's. Earlier releases did not list them.
  std::optional<std::vector<std::string>> unread = std::nullopt;
};

struct BufferUses {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};

/// Those that the step names itself, which leaves out a reduction's.
BufferUses getBufferUses(const Step &step);
BufferUses getBufferUses(const Schedule &schedule, const Step &step);

/// The axis of [rows, columns] along which a parameter has a scale for each
/// position. Empty if there is no such axis, or at most one scale in all.
std::optional<int64_t> getScaledAxis(const Encoding &encoding);

} // namespace diecast::schedule

#endif // DIECAST_ARTIFACT_SCHEDULE_H
