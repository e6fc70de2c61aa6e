// Turns the launches that diecast-lower-to-gpu makes into gpu.launch_func.

#include "ToHost/Products.h"

#include "ToHost/Request.h"
#include "diecast/Artifact/HostABI.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace diecast::host {
namespace {

/// The kernels as `gpu.func`s. The host's own conversion then gives them and
/// their launches the same convention for memrefs, whichever it uses.
class Kernels {
public:
  explicit Kernels(gpu::GPUModuleOp module) : module(module), table(module) {
    for (auto kernel : llvm::to_vector(module.getOps<LLVM::LLVMFuncOp>())) {
      // The others are functions that kernels call.
      if (!kernel->hasAttr(annotation::threads))
        continue;
      table.remove(kernel);
      kernel->remove();
      generated[kernel.getName()] = kernel;
    }
  }

  LLVM::LLVMFuncOp getGenerated(Attribute symbol) {
    return *generated[cast<SymbolRefAttr>(symbol).getLeafReference()];
  }

  /// It takes a memref or an i64 for each argument of `kernel`, and ignores any
  /// more.
  gpu::GPUFuncOp get(LLVM::LLVMFuncOp kernel, TypeRange arguments) {
    auto type = FunctionType::get(kernel.getContext(), arguments, {});
    gpu::GPUFuncOp &function = functions[{kernel, type}];
    if (!function)
      table.insert(function = wrap(kernel, type));
    return function;
  }

  int64_t count() const { return functions.size(); }

private:
  static gpu::GPUFuncOp wrap(LLVM::LLVMFuncOp kernel, FunctionType type) {
    ImplicitLocOpBuilder b(kernel.getLoc(), kernel.getContext());
    auto function = gpu::GPUFuncOp::create(b, kernel.getName(), type);
    // The vendor's mark of a kernel is a unit, which the host's conversion
    // adds.
    for (NamedAttribute attribute : kernel->getDiscardableAttrs())
      if (!isa<UnitAttr>(attribute.getValue()) &&
          !isa_and_present<DiecastDialect>(attribute.getNameDialect()))
        function->setAttr(attribute.getName(), attribute.getValue());
    function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                      b.getUnitAttr());

    b.setInsertionPointToStart(&function.front());
    IRMapping values;
    for (auto [own, given] :
         llvm::zip(kernel.getArguments(), function.getArguments())) {
      Value value = toI64(b, given);
      if (own.getType() != value.getType())
        value = LLVM::IntToPtrOp::create(b, own.getType(), value);
      values.map(own, value);
    }
    kernel.getBody().cloneInto(&function.getBody(), values);
    IRRewriter rewriter(b);
    rewriter.mergeBlocks(values.lookup(&kernel.front()), &function.front());
    function.walk([&](LLVM::ReturnOp op) {
      rewriter.setInsertionPoint(op);
      rewriter.replaceOpWithNewOp<gpu::ReturnOp>(op);
    });
    return function;
  }

  gpu::GPUModuleOp module;
  SymbolTable table;
  llvm::StringMap<OwningOpRef<LLVM::LLVMFuncOp>> generated;
  DenseMap<std::pair<Operation *, Type>, gpu::GPUFuncOp> functions;
};

/// Copies a lowered prototype into its product's function, op by op.
class Translator {
public:
  Translator(Symbols &symbols, Kernels &kernels, Product &product)
      : symbols(symbols), kernels(kernels), product(product),
        values(product.buffers),
        b(product.function.getLoc(), product.function.front().getTerminator()) {
  }

  void run(bool canFail) {
    for (Value buffer : product.weightBuffers)
      addresses.push_back(getWeightAddress(buffer));
    // The last is the destination.
    for (Value operand : product.prototype.getArguments().drop_back())
      if (Value buffer = values.lookupOrNull(operand))
        readable.map(buffer, getReadable(buffer));
    for (Operation &op : product.prototype.front().without_terminator())
      TypeSwitch<Operation *>(&op)
          .Case<tensor::DimOp, tensor::EmptyOp, LaunchOp>(
              [&](auto typed) { translate(typed); })
          .Default([&](Operation *other) { b.clone(*other, values); });
    if (canFail)
      checkExperts(b, symbols.call(b, "diecastHostCheckLaunches", {}));
  }

private:
  Value getWeightAddress(Value buffer) {
    if (product.weight->place != Weight::Place::Constant)
      return getReadable(buffer);
    return symbols.call(
        b, "diecastHostGetConstant",
        {symbols.getOwner(b), toI64(b, buffer), countBytes(b, buffer)});
  }

  /// A host's passes may leave any operand a constant in its own memory.
  Value getReadable(Value buffer) {
    return symbols.call(
        b, "diecastHostGetReadable",
        {getI64(b, numScratch++), toI64(b, buffer), countBytes(b, buffer)});
  }

  void translate(tensor::DimOp op) {
    values.map(op.getResult(),
               memref::DimOp::create(b, values.lookup(op.getSource()),
                                     values.lookup(op.getIndex())));
  }

  /// Partial sums and the routes to experts, which only kernels see.
  void translate(tensor::EmptyOp op) {
    Value bytes = getI64(b, op.getType().getElementTypeBitWidth() / 8);
    for (OpFoldResult size : op.getMixedSizes()) {
      auto dynamic = dyn_cast<Value>(size);
      bytes = b.createOrFold<arith::MulIOp>(
          dynamic ? toI64(b, values.lookup(dynamic))
                  : getI64(b, *getConstantIntValue(size)),
          bytes);
    }
    values.map(op.getResult(), symbols.call(b, "diecastHostGetScratch",
                                            {getI64(b, numScratch++), bytes}));
  }

  void translate(LaunchOp op) {
    for (auto [result, init] : llvm::zip(op.getResults(), op.getInits()))
      values.map(result, values.lookup(init));
    choose(op, 0);
  }

  /// Launches the first of the kernels from `first` on that has any blocks.
  void choose(LaunchOp op, size_t first) {
    if (first == op.getKernels().size())
      return;
    Value blocks = values.lookup(op.getBlocks()[first]);
    if (std::optional<int64_t> count = getConstantIntValue(blocks))
      return *count ? launch(op, first) : choose(op, first + 1);
    Value hasBlocks =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ne, blocks,
                              arith::ConstantIndexOp::create(b, 0));
    bool hasMore = first + 1 < op.getKernels().size();
    auto choice = scf::IfOp::create(b, hasBlocks, hasMore);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(choice.thenYield());
    launch(op, first);
    if (!hasMore)
      return;
    b.setInsertionPoint(choice.elseYield());
    choose(op, first + 1);
  }

  Value getLocalRow() {
    if (!product.ownRank)
      return getI64(b, 0);
    const ShardLayout::Slot &slot = product.weight->slot;
    Value row = arith::MulIOp::create(b, toI64(b, product.ownRank),
                                      getI64(b, slot.rowsPerRank));
    return arith::MinUIOp::create(b, row, getI64(b, slot.rows));
  }

  /// Adds what follows the sizes in GpuABI.h.
  void addTables(LaunchOp op, LLVM::LLVMFuncOp kernel,
                 SmallVector<Value> &arguments) {
    const Weight *weight =
        op.getParameters().empty() ? nullptr : product.weight.get();
    hostabi::Launch fields{.numShards = weight ? weight->numShards : 0};
    bool hasBox = false;
    for (auto [name, box] : {std::pair(annotation::inputBox, fields.inputBox),
                             std::pair(annotation::shardBox, fields.shardBox)})
      if (auto given = kernel->getAttrOfType<DenseI64ArrayAttr>(name)) {
        llvm::copy(given.asArrayRef(), box);
        hasBox = true;
      }
    Request request(b, fields, weight, addresses);
    if (hasBox) {
      request.set(offsetof(hostabi::Launch, input), arguments.front());
      request.set(offsetof(hostabi::Launch, inputBytes),
                  countBytes(b, values.lookup(op.getInputs().front())));
    }
    symbols.call(b, "diecastHostPrepareLaunch", request.getAddress(),
                 /*hasResult=*/false);

    // No shard has a flag to wait for, and so there is no epoch.
    Value zero = getI64(b, 0);
    if (weight)
      arguments.append({request.get(offsetof(hostabi::Launch, shards)),
                        getI64(b, weight->slot.rowsPerRank), getLocalRow(),
                        zero});
    if (hasBox)
      arguments.push_back(request.get(offsetof(hostabi::Launch, maps)));
    arguments.append({request.get(offsetof(hostabi::Launch, status)), zero});
    // The kernel reads these by their addresses. As operands, they tell a
    // host's analyses so.
    for (Value input : op.getInputs())
      if (readable.contains(values.lookup(input)))
        arguments.push_back(values.lookup(input));
    if (weight && weight->place != Weight::Place::Constant)
      llvm::append_range(arguments, product.weightBuffers);
  }

  void launch(LaunchOp op, size_t position) {
    LLVM::LLVMFuncOp kernel = kernels.getGenerated(op.getKernels()[position]);
    SmallVector<Value> arguments;
    for (ValueRange buffers : {op.getInputs(), op.getInits()})
      for (Value buffer : buffers)
        arguments.push_back(readable.lookupOrDefault(values.lookup(buffer)));
    for (Value size : op.getSizes())
      arguments.push_back(toI64(b, values.lookup(size)));
    addTables(op, kernel, arguments);

    auto read = [&](StringRef name) {
      auto number = kernel->getAttrOfType<IntegerAttr>(name);
      return number ? number.getInt() : 0;
    };
    Value one = arith::ConstantIndexOp::create(b, 1);
    Value threads =
        arith::ConstantIndexOp::create(b, read(annotation::threads));
    Value shared =
        arith::ConstantIntOp::create(b, read(annotation::sharedBytes), 32);
    gpu::LaunchFuncOp::create(
        b, kernels.get(kernel, ValueRange(arguments).getTypes()),
        gpu::KernelDim3{values.lookup(op.getBlocks()[position]), one, one},
        gpu::KernelDim3{threads, one, one}, shared, arguments);
  }

  Symbols &symbols;
  Kernels &kernels;
  Product &product;
  IRMapping &values;
  ImplicitLocOpBuilder b;
  /// Of the weight's buffers, on the GPU.
  SmallVector<Value> addresses;
  /// The same for each other buffer that kernels only read.
  IRMapping readable;
  int64_t numScratch = 0;
};

} // namespace

int64_t launchGpuKernels(Symbols &symbols, Products &products) {
  auto module = *products.getPrototypes().getOps<gpu::GPUModuleOp>().begin();
  module->remove();
  module.setName("diecast_kernels");
  Kernels kernels(symbols.add(module));
  symbols.module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                          UnitAttr::get(module.getContext()));
  for (Product &product : products.getAll())
    Translator(symbols, kernels, product).run(product.hasExperts);
  return kernels.count();
}

} // namespace diecast::host
