// Checks the dtypes, sizes and windows of one step of a schedule.

#include "Checker.h"

#include "diecast/Numerics/AttentionLayout.h"
#include "diecast/Numerics/MatrixScales.h"

#include <utility>

namespace diecast::schedule {
namespace {

/// Whether some of the weight's leading axes count rows of `pitch` bytes.
bool hasPitch(const Encoding &weight, int64_t pitch) {
  int64_t columns = 1;
  for (size_t axis = weight.shape.size(); axis > 2; --axis) {
    columns *= weight.shape[axis - 1];
    if (countBytes(weight.format.element, columns) == pitch)
      return true;
  }
  return weight.getCodes().getRowBytes() == pitch;
}

struct OperandVerifier : Checker {
  // These have no operands but a group or a reduction.
  static void checkStep(const GatherStart &) {}
  static void checkStep(const GatherWait &) {}
  static void checkStep(const Release &) {}
  static void checkStep(const ReduceStart &) {}
  static void checkStep(const ReduceWait &) {}

  void checkStep(const Decode &step) {
    if (!isFp8(getType(step.result)))
      checkPlain(getType(step.result));
  }

  void checkStep(const Lookup &step) {
    checkStep(Decode{step.parameter, step.result});
    require(getType(step.indices) == DType::I64,
            "expected int64 indices, found ", getName(getType(step.indices)));
  }

  void checkContraction(const Step &step, int64_t axis) const {
    require(axis == 0 || axis == 1, "there is no contraction axis ", axis);
    BufferUses uses = getBufferUses(step);
    for (BufferId id : uses.reads)
      checkPlain(getType(id));
    checkPlain(getType(uses.writes.front()));
  }

  void checkStep(FusedGemm step) {
    WeightWindow window = step.getWindow();
    std::optional<BufferId> experts = std::exchange(step.experts, std::nullopt);
    checkContraction(step, step.contractionAxis);
    checkSizes({step.m});
    checkPlain(step.compute);
    checkPlain(step.output);
    const Encoding &weight = schedule.parameters[step.parameter].gather;
    if (experts) {
      require(getType(*experts) == DType::I64, "expected int64 experts, found ",
              getName(getType(*experts)));
      require(weight.shape.size() == 3, "expected a stack of matrices, found ",
              printShape(weight.shape));
    }
    require(WeightMatrix::get(weight, window).has_value(),
            "the window lies outside the weight ", printShape(weight.shape));
    require(canFuse(weight, window),
            "the weight's scale varies along the contraction, other than in "
            "steps of 1 or ",
            scaleGroupDepth);
  }

  void checkStep(const Matmul &step) {
    checkContraction(step, step.contractionAxis);
    checkSizes({step.batch, step.m, step.n, step.k});
    checkContraction(step, step.lhsAxis.value_or(1));
    if (step.compute)
      checkPlain(*step.compute);
    else
      require(getType(step.lhs) == getType(step.rhs),
              "the operands' dtypes differ");
  }

  void checkStep(const Attention &step) {
    checkSizes({step.batch, step.heads, step.keyHeads, step.queries, step.keys,
                step.depth, step.valueDepth});
    checkPlain(step.compute);
    checkPlain(step.scores);
    for (std::optional<SizeId> bound : {step.shift, step.window})
      if (bound) {
        require(step.causal, "it has a shift or a window, but is not causal");
        checkSizes({*bound});
      }
    const AttentionAxes *axes = attentionAxes;
    for (const Operand *operand :
         {&step.query, &step.key, &step.value, &step.result,
          step.mask ? &*step.mask : nullptr}) {
      if (!operand)
        break;
      require((axes++)->allows(operand->layout), "'", operand->layout,
              "' is no layout for buffer ", operand->buffer);
      if (!operand->layout.ends_with('k') ||
          getType(operand->buffer) != DType::Bool)
        checkPlain(getType(operand->buffer));
    }
  }

  void checkStep(const Update &step) {
    checkSizes({step.rows, step.columns, step.first, step.count});
    require(getType(step.part) == getType(step.state) &&
                getType(step.result) == getType(step.state),
            "the operands' dtypes differ");
  }

  void checkStep(const Dispatch &step) {
    get(schedule.kernels, step.kernel, "kernel");
    checkSizes(step.sizes);
  }

  void checkStep(const MergedGemm &step) {
    require(!step.products.empty(), "it has no product");
    auto getTraits = [](const FusedGemm &product) {
      return std::tuple(product.input, product.m, product.k, product.compute,
                        product.contractionAxis);
    };
    for (const FusedGemm &product : step.products) {
      checkStep(product);
      require(!product.experts &&
                  getTraits(product) == getTraits(step.products.front()),
              "expected products of one input, and no experts");
    }
    if (!step.epilogue)
      return;
    const Dispatch &epilogue = *step.epilogue;
    checkStep(epilogue);
    require(epilogue.results.size() == 1 &&
                epilogue.sizes.size() == epilogue.inputs.size() + 1,
            "expected an epilogue with one result, and a size for each buffer");
    for (size_t i = 0; i < step.products.size(); ++i)
      require(i < epilogue.inputs.size() &&
                  epilogue.inputs[i] == step.products[i].result &&
                  step.products[i].n == step.products.front().n,
              "expected an epilogue that takes products of one width first");
  }

  void checkStep(const Launch &step) {
    checkSizes(step.sizes);
    for (const ParameterRead &read : step.reads)
      checkSizes({read.elements});
    for (const Variant &variant : step.variants) {
      checkSizes({variant.blocks});
      const Kernel &kernel = get(schedule.kernels, variant.kernel, "kernel");
      require(!kernel.inputBox.rows || !step.inputs.empty(), "kernel ",
              variant.kernel, " has a box for an input that it is not given");
      require(!kernel.shardBox.rows || !step.reads.empty(), "kernel ",
              variant.kernel,
              " has a box for a parameter that it is not given");
      for (const ParameterRead &read : step.reads) {
        const Encoding &weight = schedule.parameters[read.parameter].gather;
        require(!kernel.shardBox.rows ||
                    hasPitch(weight, kernel.shardBox.pitch),
                "kernel ", variant.kernel, " expects a parameter with rows of ",
                kernel.shardBox.pitch, " bytes, found ",
                weight.getCodes().getRowBytes());
      }
    }
  }
};

} // namespace

void verifyOperands(const Checker &place, const Step &step) {
  std::visit([&](const auto &item) { OperandVerifier{place}.checkStep(item); },
             step);
}

} // namespace diecast::schedule
