// Reads a report from the IR.

#include "diecast/Report/Report.h"

#include "Collectives.h"
#include "Shares.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Numerics/ShardLayout.h"

using namespace mlir;
using namespace diecast;

static std::string getTypeName(Type type) {
  return std::string(getName(*getDType(type)));
}

static Report::Rules readRules(DictionaryAttr choices) {
  Report::Rules rules;
  if (choices)
    for (NamedAttribute choice : choices)
      rules[choice.getName().str()] = cast<StringAttr>(choice.getValue()).str();
  return rules;
}

static std::optional<Report::Encodings> readEncodings(ParamOp op) {
  if (!op.getStorage())
    return std::nullopt;
  return Report::Encodings{op.getEncoding(op.getStorageAttr()),
                           op.getEncoding(op.getGatherAttr()),
                           op.getEncoding(op.getWireAttr())};
}

static Report::Parameter readParameter(const Parameter &parameter) {
  ParamOp op = parameter.op;
  RankedTensorType type = op.getType();
  auto getFormatName = [&](FormatAttr format) {
    return format ? format.getValue().getName() : getTypeName(type);
  };
  int64_t graphBytes = countBytes(*getDType(type), type.getNumElements());
  return {.name = parameter.names.front(),
          .aliases = {parameter.names.begin() + 1, parameter.names.end()},
          .shape = type.getShape(),
          .graphDType = getTypeName(type),
          .storage = getFormatName(op.getStorageAttr()),
          .gather = getFormatName(op.getGatherAttr()),
          .reduce = getFormatName(op.getReduceAttr()),
          .wire = getFormatName(op.getWireAttr()),
          .frozen = op.getFrozen(),
          .graphBytes = graphBytes,
          .bytes = op.getStorage()
                       ? op.getEncoding(op.getStorageAttr()).getByteSize()
                       : graphBytes,
          .rules = readRules(op.getRulesAttr()),
          .encodings = readEncodings(op),
          .channels = op.getChannels(),
          .saturates = op.getStorage() && !op.getFailOnOverflow()};
}

static void readUses(const Parameter &parameter, const Phases &phases,
                     Report::Parameter &entry) {
  // An earlier entry may have used it already.
  Kind kind = symbolizeKind(entry.kind)
                  .value_or(parameter.isBuffer ? Kind::Buffer : Kind::Other);
  for (Operation *user : parameter.argument.getUsers())
    if (auto use = dyn_cast<UseOp>(user)) {
      kind = std::min(kind, use.getKind());
      entry.uses.push_back({.module = use.getModule().value_or("").str(),
                            .unit = use.getUnit().value_or("").str(),
                            .kind = stringifyKind(use.getKind()).str(),
                            .compute = getTypeName(use.getCompute()),
                            .output = getTypeName(use.getOutput()),
                            .id = static_cast<int64_t>(use.getId()),
                            .rules = readRules(use.getRulesAttr()),
                            .backward = phases.isBackward(use)});
      if (entry.encodings)
        if (Encoding seen = getGatheredEncoding(parameter.op, use);
            seen != entry.encodings->gather)
          entry.columnWise = seen;
    }
  llvm::sort(entry.uses, [](auto &a, auto &b) { return a.id < b.id; });
  entry.kind = stringifyKind(kind);
}

static SmallVector<DictionaryAttr> getRecords(ModuleOp module, StringRef name) {
  auto list = module->getAttrOfType<ArrayAttr>(name);
  return list ? llvm::to_vector_of<DictionaryAttr>(
                    list.getAsRange<DictionaryAttr>())
              : SmallVector<DictionaryAttr>();
}

static void readUnits(ModuleOp module, Report &report) {
  llvm::StringMap<std::vector<std::string>> members;
  for (const Report::Parameter &parameter : report.parameters)
    for (const Report::Use &use : parameter.uses) {
      std::vector<std::string> &names = members[use.unit];
      if (names.empty() || names.back() != parameter.name)
        names.push_back(parameter.name);
    }
  for (DictionaryAttr record : getRecords(module, annotation::units)) {
    StringRef path = record.getAs<StringAttr>("path");
    Report::Unit unit{path.str(),
                      record.getAs<BoolAttr>("attention").getValue(),
                      getTypeName(record.getAs<TypeAttr>("compute").getValue()),
                      members.lookup(path),
                      {}};
    for (StringRef note :
         record.getAs<ArrayAttr>("notes").getAsValueRange<StringAttr>())
      unit.notes.push_back(note.str());
    report.units.push_back(std::move(unit));
  }
}

/// Reads what the policy decided for ops that read no parameter.
static void readMarks(func::FuncOp entry, Report &report) {
  entry.walk([&](MarkOp mark) {
    if (mark.getRole() == Role::Scores && mark.getCompute())
      for (Report::Unit &unit : report.units)
        if (unit.path == mark.getUnit())
          unit.attentionCompute = getTypeName(*mark.getCompute());
    if (!mark.getFp32Math())
      return;
    Report::Site site{mark.getScope().value_or("").str(), {}};
    if (ArrayAttr functions = mark.getFunctionsAttr())
      for (StringRef name : functions.getAsValueRange<StringAttr>())
        site.functions.push_back(name.str());
    if (!llvm::is_contained(llvm::reverse(report.fp32Math), site))
      report.fp32Math.push_back(std::move(site));
  });
}

FailureOr<Report> diecast::readDecisions(ModuleOp module) {
  Report report;
  DenseMap<Operation *, size_t> positions;
  for (func::FuncOp entry : getEntries(module)) {
    FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
    if (failed(parameters))
      return failure();
    Phases phases(entry);
    for (const Parameter &parameter : *parameters) {
      auto [position, isNew] =
          positions.try_emplace(parameter.op, report.parameters.size());
      if (isNew)
        report.parameters.push_back(readParameter(parameter));
      readUses(parameter, phases, report.parameters[position->second]);
    }
  }
  for (const Report::Parameter &parameter : report.parameters) {
    report.graphBytes += parameter.graphBytes;
    report.bytes += parameter.bytes;
  }
  readUnits(module, report);
  for (func::FuncOp entry : getEntries(module))
    readMarks(entry, report);
  for (DictionaryAttr record : getRecords(module, annotation::warnings))
    report.warnings.push_back({record.getAs<StringAttr>("code").str(),
                               record.getAs<StringAttr>("message").str()});
  return report;
}

void diecast::readFusion(ModuleOp module, Report &report) {
  SmallVector<func::FuncOp> entries = getEntries(module);
  report.ranks =
      entries.front()->getAttrOfType<IntegerAttr>(annotation::ranks).getInt();
  report.groups = readGroups(entries, report, ShardLayout::alignment);
  for (func::FuncOp entry : entries)
    llvm::append_range(report.reductions, readReductions(entry));
  report.shares = countShares(report);

  // A weight or an embedding is fused if no cast of it is left.
  DenseMap<int64_t, StringRef> obstacles;
  for (func::FuncOp entry : entries)
    for (CastOp cast : entry.getOps<CastOp>())
      if (cast.getUse())
        obstacles[*cast.getUse()] = cast.getUnfused().value_or("");
  for (Report::Parameter &parameter : report.parameters)
    for (Report::Use &use : parameter.uses) {
      if (symbolizeKind(use.kind) > Kind::Embedding)
        continue;
      bool isStored = Format::parse(parameter.storage).has_value();
      use.fused = isStored && !obstacles.contains(use.id);
      use.obstacle = isStored ? obstacles.lookup(use.id)
                              : "only fp32, bf16 and fp16 tensors are fused";
    }
}
