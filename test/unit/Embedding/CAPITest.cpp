// The C API compiles and runs a model, and answers misuse with a message.

#include "Support/Testing.h"
#include "diecast-c/Compiler.h"
#include "diecast-c/Runtime.h"
#include "diecast-c/Transfer.h"
#include "diecast/Checkpoint/Safetensors.h"

#include <cmath>

using namespace diecast;
using namespace diecast::test;

/// The message, which is empty for success.
static std::string take(DiecastError *error) {
  std::string message = diecastErrorGetMessage(error);
  diecastErrorDestroy(error);
  return message;
}

#define EXPECT_REFUSED(call, text) EXPECT_THAT(take(call), HasSubstr(text))

namespace {

class CAPI : public FolderTest {
protected:
  ~CAPI() override { diecastSessionDestroy(session); }

  DiecastError *compile(const DiecastCompileOptions &options) {
    std::string model = readFile(DIECAST_MODEL);
    return diecastCompile(model.data(), std::ssize(model), &options,
                          at("artifact").c_str());
  }

  /// Of tanh(x W^T + b), where each weight is 0.3 and each bias -1.
  void createSession() {
    ASSERT_EQ(take(compile({.policyText = "{version: 1, rules: [{kind: weight, "
                                          "storage: fp8_e4m3}]}"})),
              "");
    std::vector<float> weight(24, 0.3F), bias(6, -1);
    TensorView tensors[] = {{"fc.weight", {DType::F32}, {6, 4}, weight.data()},
                            {"fc.bias", {DType::F32}, {6}, bias.data()}};
    writeSafetensors(tensors, at("weights"));
    ASSERT_EQ(
        take(diecastSessionCreate(at("artifact").c_str(), nullptr, &session)),
        "");
    ASSERT_EQ(take(diecastSessionLoadWeights(session, at("weights").c_str())),
              "");
  }

  DiecastError *setInput(const DiecastTensor &input) {
    return diecastSessionSetInputs(session, &input, 1, &outputs, &numOutputs);
  }

  DiecastSession *session = nullptr;
  const DiecastTensor *outputs = nullptr;
  int64_t numOutputs = 0;
};

} // namespace

TEST_F(CAPI, RunsAfterMisuse) {
  ASSERT_NO_FATAL_FAILURE(createSession());
  float x[] = {1, 1, 1, 1}, y[6];
  int64_t shape[] = {1, 4};
  void *destinations[] = {y}, *nowhere[] = {nullptr};
  EXPECT_REFUSED(diecastSessionRun(session, destinations, 1),
                 "before diecastSessionSetInputs");
  EXPECT_REFUSED(diecastSessionRun(nullptr, destinations, 1),
                 "expected a session, found null");
  EXPECT_REFUSED(setInput({"x", 99, 2, shape, x}), "a DiecastDType, found 99");
  EXPECT_REFUSED(setInput({"x", DiecastF32, 2, nullptr, x}), "a shape");
  EXPECT_REFUSED(setInput({"x", DiecastF32, 2, shape, nullptr}), "found null");
  EXPECT_REFUSED(setInput({"y", DiecastF32, 2, shape, x}), "'x' is missing");
  EXPECT_REFUSED(diecastSessionGatherMaster(session, 0, y), "one of 0 masters");

  ASSERT_EQ(take(setInput({"x", DiecastF32, 2, shape, x})), "");
  ASSERT_EQ(numOutputs, 1);
  EXPECT_STREQ(outputs->name, "output0");
  EXPECT_THAT(std::vector(outputs->shape, outputs->shape + outputs->numAxes),
              ElementsAre(1, 6));
  EXPECT_REFUSED(diecastSessionRun(session, destinations, 0), "each of 1");
  EXPECT_REFUSED(diecastSessionRun(session, nowhere, 1), "found null");
  ASSERT_EQ(take(diecastSessionRun(session, destinations, 1)), "");
  // 0.3 is 0.3125 in e4m3.
  EXPECT_THAT(y, testing::Each(testing::FloatNear(std::tanh(0.25F), 1e-6F)));
}

/// Programs that were built against a release have these numbers in them.
constexpr struct {
  int32_t number;
  DiecastDType dtype;
  const char *name;
} releasedDTypes[] = {
    {0, DiecastF32, "fp32"},      {1, DiecastBF16, "bf16"},
    {2, DiecastF16, "fp16"},      {3, DiecastE4M3, "fp8_e4m3"},
    {4, DiecastE5M2, "fp8_e5m2"}, {5, DiecastE4M3FNUZ, "fp8_e4m3fnuz"},
    {6, DiecastF64, "fp64"},      {7, DiecastI64, "int64"},
    {8, DiecastI32, "int32"},     {9, DiecastI16, "int16"},
    {10, DiecastI8, "int8"},      {11, DiecastBool, "bool"},
    {12, DiecastU64, "uint64"},   {13, DiecastU32, "uint32"},
    {14, DiecastU16, "uint16"},   {15, DiecastU8, "uint8"},
};

TEST_F(CAPI, TakesEachDTypeByItsReleasedNumber) {
  ASSERT_NO_FATAL_FAILURE(createSession());
  int64_t shape[] = {1, 4}, x[4] = {};
  for (auto [number, dtype, name] : releasedDTypes) {
    EXPECT_EQ(dtype, number);
    // An input of fp32 takes the floats that it holds, and names the others.
    std::string said = take(setInput({"x", number, 2, shape, x}));
    if (number < 6)
      EXPECT_EQ(said, "") << name;
    else
      EXPECT_THAT(said, HasSubstr(std::string(" ") + name));
  }
  EXPECT_REFUSED(setInput({"x", 16, 2, shape, x}), "a DiecastDType, found 16");
  EXPECT_REFUSED(setInput({"x", -1, 2, shape, x}), "a DiecastDType, found -1");
}

TEST_F(CAPI, GivesEachDTypeByItsReleasedNumber) {
  auto describe = [](const std::string &format, const std::string &rest) {
    std::string text = R"({"diecast_manifest": 1, "role": "wire", "tensors": [)"
                       R"({"name": "w", "kind": "buffer", "group": ".", )"
                       R"("shape": [1], "offset": 0, "format": ")" +
                       format + "\"" + rest + "}";
    DiecastManifest *manifest = nullptr;
    DiecastTensor data{}, scales{};
    EXPECT_EQ(take(diecastManifestCreate(text.data(), std::ssize(text), "m",
                                         &manifest)),
              "");
    EXPECT_EQ(take(diecastManifestGetTensor(manifest, "w", &data, &scales)),
              "");
    diecastManifestDestroy(manifest);
    return std::pair(data.dtype, scales.dtype);
  };
  // A manifest's integers have no sign.
  for (auto [number, dtype, name] : std::span(releasedDTypes).first(12))
    EXPECT_EQ(describe(name, R"(}], "bytes": 64)").first, number);
  EXPECT_EQ(describe("mxfp8",
                     R"(, "scale_extents": [1], "scale_offset": 64}], )"
                     R"("bytes": 128)"),
            std::pair(3, 15));
}

TEST_F(CAPI, GivesTheCompilersMessageAndWritesNothing) {
  EXPECT_REFUSED(compile({.policy = "mine",
                          .policyText = "version: 1\nrules: [{module: fd, "
                                        "storage: bf16}]"}),
                 "mine:2:");
  EXPECT_REFUSED(compile({.target = "tpu"}), "unknown target 'tpu'");
  EXPECT_REFUSED(diecastCompile("func", 4, nullptr, at("a").c_str()),
                 "model:1:");
  EXPECT_REFUSED(diecastCompile(nullptr, 0, nullptr, at("a").c_str()),
                 "expected a model, found null");
  EXPECT_REFUSED(diecastSessionCreate(folder.c_str(), nullptr, &session),
                 "is not an artifact");
  EXPECT_THAT(list(), IsEmpty());
}

TEST_F(CAPI, HandsWarningsToTheCaller) {
  std::string warnings;
  EXPECT_EQ(take(compile({.policyText = "{version: 1, rules: [{name: fc.bias, "
                                        "gather: bf16, compute: fp32}]}",
                          .warn =
                              [](const char *message, void *context) {
                                *static_cast<std::string *>(context) += message;
                              },
                          .context = &warnings})),
            "");
  EXPECT_THAT(warnings, HasSubstr("fc.bias"));
}
