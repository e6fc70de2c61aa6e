// Predicts how a GPU's runtime brings each parameter across the links.

#include "diecast/Report/Report.h"

#include "Collectives.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Numerics/ScaleLayout.h"

#include <cmath>

using namespace mlir;
using namespace diecast;

namespace {

/// One op's reads of a parameter.
struct Reader {
  /// The part of the parameter that a pass reads.
  double fraction = 1;
  int64_t rowsPerPass = 1;
  /// Empty if only the inputs tell.
  std::optional<int64_t> rows = 1;
  bool isLookup = false;

  double countPasses(int64_t dynamicRows) const {
    return fraction *
           llvm::divideCeilSigned(rows.value_or(dynamicRows), rowsPerPass);
  }
};

} // namespace

static std::optional<int64_t> countRows(ArrayRef<int64_t> shape) {
  if (ShapedType::isDynamicShape(shape))
    return std::nullopt;
  return ShapedType::getNumElements(shape);
}

static Reader describeReader(Operation *op, const Encoding &encoding,
                             const gpuabi::Target &target) {
  if (auto lookup = dyn_cast<LookupOp>(op))
    return {1.0 / encoding.getNumRows(), 1,
            countRows(lookup.getIndices().getType().getShape()), true};
  auto gemm = dyn_cast<FusedGemmOp>(op);
  if (!gemm)
    return {};
  ArrayRef<int64_t> input = gemm.getInput().getType().getShape();
  double window = input.back() * gemm.getType().getShape().back();
  // At worst each row has another expert.
  if (auto experts = gemm.getExperts())
    return {window / encoding.getNumElements(), 1,
            countRows(experts.getType().getShape()), true};
  return {window / encoding.getNumElements(),
          target.getRowsPerPass(*getDType(gemm.getCompute())),
          countRows(input.drop_back())};
}

/// The mean over the ranks of the bytes that a rank does not hold.
static double countRemoteBytes(const Encoding &encoding, int64_t ranks) {
  int64_t bytes = 0;
  for (const PlaneLayout &plane : encoding.getPlanes())
    if (!plane.spansRows)
      bytes += plane.getByteSize();
  return static_cast<double>(bytes) * (ranks - 1) / ranks;
}

static Report::Gather predict(ArrayRef<Reader> readers, double remoteBytes) {
  auto isDirect = [&](int64_t rows) {
    double passes = 0;
    for (const Reader &reader : readers)
      passes += reader.countPasses(rows);
    return passes <= gpuabi::mostDirectReads;
  };
  Report::Gather gather;
  gather.stagedLinkBytes = gather.linkBytes = std::llround(remoteBytes);
  gather.isDirect = isDirect(1);
  if (!gather.isDirect)
    return gather;

  double passes = 0;
  double passesPerRow = 0;
  for (const Reader &reader : readers)
    (reader.isLookup && !reader.rows ? passesPerRow : passes) +=
        reader.countPasses(1);
  gather.linkBytes = std::llround(passes * remoteBytes);
  gather.linkBytesPerRow = std::llround(passesPerRow * remoteBytes);
  auto rows = llvm::seq<int64_t>(1, INT32_MAX);
  if (!isDirect(INT32_MAX))
    gather.mostDirectRows = *llvm::partition_point(rows, isDirect) - 1;
  return gather;
}

static void readScales(const ScaleLayout &layout, Report &report) {
  report.scaleLayout = layout.name;
  for (const Report::Parameter &parameter : report.parameters) {
    auto add = [&](const Encoding &encoding) {
      if (std::optional<PaddedScales> scales = layout.arrange(encoding))
        report.scales.push_back({parameter.name, scales->isColumnWise,
                                 encoding.getScaleShape(), scales->getShape()});
    };
    if (parameter.encodings)
      add(parameter.encodings->gather);
    if (parameter.columnWise)
      add(*parameter.columnWise);
  }
}

static std::vector<Report::Gather>
predictGathers(func::FuncOp entry, const gpuabi::Target &gpu, int64_t ranks) {
  std::vector<Report::Gather> gathers;
  for (GatherWaitOp wait : entry.getOps<GatherWaitOp>()) {
    auto start = wait.getToken().getDefiningOp<GatherStartOp>();
    for (auto [shard, whole] :
         llvm::zip(start.getShards(), wait.getResults())) {
      Encoding encoding = cast<StoredType>(whole.getType()).getEncoding();
      SmallVector<Reader> readers;
      if (encoding.getNumElements() > 0)
        for (Operation *user : whole.getUsers())
          readers.push_back(describeReader(user, encoding, gpu));
      Report::Gather &gather = gathers.emplace_back(
          predict(readers, countRemoteBytes(encoding, ranks)));
      gather.parameter = getShardName(shard);
      gather.group = start.getGroup();
    }
  }
  return gathers;
}

void diecast::readGathers(ModuleOp module, StringRef target, Report &report) {
  if (const ScaleLayout *layout = ScaleLayout::find(target))
    readScales(*layout, report);
  const gpuabi::Target *gpu = gpuabi::findTarget(target);
  if (!gpu)
    return;
  report.gpuTarget = target;
  SmallVector<func::FuncOp> entries = getEntries(module);
  report.groups = readGroups(entries, report, gpuabi::shardAlignment);
  if (report.ranks == 1)
    return;
  // A call runs one entry, so a parameter counts for the first that gathers it.
  llvm::StringMap<func::FuncOp> firsts;
  for (func::FuncOp entry : entries)
    for (Report::Gather &gather : predictGathers(entry, *gpu, report.ranks))
      if (firsts.try_emplace(gather.parameter, entry).first->second == entry)
        report.gathers.push_back(std::move(gather));
}
