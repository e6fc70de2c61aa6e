// Which formats the GPU lowering takes, among the table's rows and new ones.

#include "diecast/Conversion/Passes.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

using namespace mlir;
using namespace diecast;

constexpr const char *model = R"(
func.func @f(%w: !diecast.stored<4x32, bf16>) -> tensor<4x32xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.cast other %w {unit = "u"} : !diecast.stored<4x32, bf16> -> tensor<4x32xf32>
  return %y : tensor<4x32xf32>
})";

/// The error of lowering a cast from `format`, if any.
static std::string lower(Format format) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(model, &context);
  func::FuncOp entry = getEntries(*module).front();
  entry.getArgument(0).setType(
      StoredType::get(&context, Encoding::get({4, 32}, format, {0}), false));
  updateSignature(entry);

  std::string error;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { error += diagnostic.str(); });
  PassManager passes(&context);
  passes.addPass(createLowerToGPUPass());
  bool hasFailed = failed(passes.run(*module));
  EXPECT_EQ(hasFailed, !error.empty());
  return error;
}

TEST(GpuFormats, TakesEveryRowOfTheTable) {
  for (Format format : Format::getAll())
    EXPECT_EQ(lower(format), "") << format.getName();
}

TEST(GpuFormats, RefusesWhatTheKernelsLack) {
  using enum Plane::Role;
  static constexpr Plane scales[] = {{Scale, DType::F32, Plane::perChannel}};
  static constexpr Plane halves[] = {{Scale, DType::F16, Plane::perChannel}};
  static constexpr Plane twoScales[] = {{Scale, DType::F32, Plane::perChannel},
                                        {Scale, DType::F32, Plane::perTensor}};
  static constexpr FormatRow rows[] = {{"four_bits", DType::E2M1, scales},
                                       {"integers", DType::I8, scales},
                                       {"scaled_bf16", DType::BF16, scales},
                                       {"narrow_scales", DType::E4M3, halves},
                                       {"two_scales", DType::E4M3, twoScales}};
  for (const FormatRow &row : rows)
    EXPECT_EQ(lower(Format(row)),
              "no GPU kernel reads the format " + std::string(row.name) +
                  "; choose another in the policy, or use target cpu");
}
