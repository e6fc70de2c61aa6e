// Tests that the simulated GPU encodes weights exactly as the host does.

#include "Runtime/Builder.h"
#include "diecast/CUDA/Device.h"
#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

#include <deque>

namespace diecast::test {
namespace {

constexpr const char *formats[] = {"fp32",
                                   "bf16",
                                   "fp16",
                                   "fp8_e4m3",
                                   "fp8_e5m2",
                                   "fp8_e4m3fnuz",
                                   "fp8_e4m3:tensor",
                                   "fp8_e4m3:channel",
                                   "fp8_e4m3:block",
                                   "fp8_e5m2:channel",
                                   "fp8_e4m3fnuz:block",
                                   "mxfp8",
                                   "mxfp8:floor"};

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The caller's own use of the simulator that a session has started.
class Lender {
public:
  explicit Lender(int device) : device(device) {
    cuda::Library library = cuda::openSimulator();
    DIECAST_CUDA_FUNCTIONS(DIECAST_FIND_FUNCTION)
    cuDevicePrimaryCtxRetain(&context, device);
  }
  Lender(const Lender &) = delete;
  ~Lender() { cuDevicePrimaryCtxRelease(device); }

  /// It only queues the copy, on the default stream.
  TensorView upload(TensorView tensor) const {
    cuCtxSetCurrent(context);
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, tensor.getByteSize()), CUDA_SUCCESS);
    cuMemcpyHtoDAsync(address, tensor.data, tensor.getByteSize(), nullptr);
    cuCtxSetCurrent(nullptr);
    tensor.data = std::bit_cast<void *>(address);
    return tensor;
  }

private:
  // NOLINTNEXTLINE(readability-identifier-naming): the names are CUDA's.
  DIECAST_CUDA_FUNCTIONS(DIECAST_FUNCTION_MEMBER)
  int device;
  CUcontext context = nullptr;
};

class GpuEncoding : public FolderTest {
protected:
  void TearDown() override {
    FolderTest::TearDown();
    unsetenv("DIECAST_SIM_PEER_ACCESS");
  }

  /// Returns its name.
  std::string addParameter(const Shape &shape, const Shape &channelAxes,
                           const char *storage, const char *gather = nullptr,
                           const char *leaf = "weight") {
    auto get = [&](const char *format) {
      return Encoding::get(shape, *Format::parse(format), channelAxes);
    };
    std::string name = concat("m", model.schedule.parameters.size(), ".", leaf);
    model.schedule.parameters.push_back(
        {{name}, get(storage), get(gather ? gather : storage)});
    return name;
  }

  /// Values of very different sizes, after the `first` ones.
  void addTensor(const std::string &name, const Shape &shape, DType type,
                 const std::vector<double> &first = {}) {
    std::vector<double> wide(*countElements(shape));
    for (double &value : wide)
      value =
          std::ldexp(std::normal_distribution()(random), -int(random() % 16));
    std::copy_n(first.begin(), std::min(first.size(), wide.size()),
                wide.begin());
    std::vector<double> &data = memory.emplace_back(wide);
    if (type != DType::F64)
      storeFloats(std::vector<float>(wide.begin(), wide.end()), type,
                  data.data());
    tensors.push_back({name, {type}, shape, data.data()});
  }

  /// The warnings and the saved file, or the error.
  std::vector<std::string> load(Session &session,
                                std::span<const TensorView> given) {
    try {
      std::vector<std::string> result = session.setWeights(given).warnings;
      counters = session.getFigures().simulatorCounters;
      session.saveWeights(at("saved"));
      result.push_back(readFile(at("saved")));
      return result;
    } catch (const Error &error) {
      return {error.what()};
    }
  }

  /// Loads `tensors` from the host, and then from the last rank's GPU.
  std::vector<std::string> expectSame(int64_t ranks) {
    Schedule &schedule = model.schedule;
    schedule.target = "sm_80";
    schedule.groups = {{"all", {}}};
    for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
      if (!schedule.parameters[id].gather.shape.empty())
        schedule.groups[0].parameters.push_back(id);
    SessionOptions options{.ranks = ranks, .threads = 1, .simulate = true};
    std::optional<Session> session(std::in_place, model, options);
    std::vector<std::string> expected = load(*session, tensors);
    session.reset();
    session.emplace(model, options);
    Lender lender(ranks - 1);
    std::vector<TensorView> lent;
    lent.reserve(tensors.size());
    for (const TensorView &tensor : tensors)
      lent.push_back(lender.upload(tensor));
    std::vector<std::string> found = load(*session, lent);
    EXPECT_THAT(
        std::span(found).first(found.size() - 1),
        testing::ElementsAreArray(expected.begin(), expected.end() - 1));
    EXPECT_TRUE(found.back() == expected.back()) << found.back().substr(0, 200);
    return found;
  }

  /// Only the counts of losses may come back: 3 for each of 2 stages.
  void expectNoWeightCrossed() {
    Json json = parseJson(counters);
    EXPECT_EQ(json["host_to_device_bytes"], 0);
    EXPECT_EQ(json["device_to_host_bytes"],
              model.schedule.parameters.size() * 6 * sizeof(int64_t));
  }

  Builder model;
  std::mt19937 random = makeGenerator(1);
  std::deque<std::vector<double>> memory;
  std::vector<TensorView> tensors;
  std::string counters;
};

TEST_F(GpuEncoding, EveryFormatOnEveryLayout) {
  const std::pair<Shape, Shape> layouts[] = {{{}, {}},
                                             {{7}, {0}},
                                             {{3, 150}, {0}},
                                             {{131, 5}, {1}},
                                             {{133, 3}, {0}},
                                             {{3, 2, 35}, {0, 1}},
                                             {{2, 35, 3}, {0, 2}},
                                             {{2, 5, 3, 3}, {0}}};
  for (const char *format : formats)
    for (const auto &[shape, axes] : layouts)
      addTensor(addParameter(shape, axes, format), shape, DType::F32);
  addTensor(addParameter({130, 140}, {0}, "fp8_e4m3:block"), {130, 140},
            DType::BF16);
  for (int64_t ranks : {1, 4}) {
    EXPECT_GT(expectSame(ranks).back().size(), 10'000u);
    expectNoWeightCrossed();
  }
  setenv("DIECAST_SIM_PEER_ACCESS", "0", 1);
  expectSame(2);
}

TEST_F(GpuEncoding, StorageAndThenGather) {
  for (const char *storage : formats)
    for (const char *gather : formats)
      addTensor(addParameter({3, 40}, {0}, storage, gather), {3, 40},
                DType::F32, {std::nan(""), -std::nan(""), 1e5, -0.0});
  EXPECT_THAT(expectSame(2), testing::Contains(HasSubstr("[clipped]")));
  expectNoWeightCrossed();
}

TEST_F(GpuEncoding, EverySourceTypeAtItsEdges) {
  const std::vector<double> edges[] = {
      {std::nan("5"), -std::nan("5"), -0.0, 448, 464, 465,
       1 + 0x1p-8 + 0x1p-40},
      {1e-40, -1e-44, 1e-50, 0x1p-126, 0x1p-10, 0x1p-25, 0},
      {0, 0, 0, 0, 0, 0, 0},
      {61000, 57344, -240, 1e-9, 1e-9, 1e-9, 1e-9}};
  for (const char *format : formats) {
    for (DType type : {DType::F64, DType::F32, DType::BF16, DType::F16,
                       DType::E4M3, DType::E5M2, DType::E4M3FNUZ})
      for (const std::vector<double> &values : edges)
        addTensor(addParameter({1, 7}, {0}, format), {1, 7}, type, values);
    addTensor(addParameter({2}, {}, format), {2}, DType::F32, {3.4e38, -1e38});
    if (std::string_view(format) != "mxfp8:floor")
      addTensor(addParameter({2}, {}, format), {2}, DType::F64, {-1e300, 1});
  }
  std::vector<std::string> result = expectSame(1);
  EXPECT_THAT(result, testing::Contains(HasSubstr("[clipped]")));
  EXPECT_THAT(result, testing::Contains(HasSubstr("[underflow]")));
  expectNoWeightCrossed();
}

TEST_F(GpuEncoding, InfinitiesAndOverflowsAreReportedAlike) {
  auto load = [&](const char *format, const std::vector<double> &values) {
    model = {};
    tensors.clear();
    addTensor(addParameter({4}, {}, format), {4}, DType::F32, values);
    model.schedule.parameters[0].failOnOverflow = true;
    return expectSame(2).back();
  };
  for (const char *format : {"fp8_e4m3", "fp8_e4m3:tensor", "mxfp8:floor"})
    EXPECT_THAT(load(format, {1, infinity, 2, -infinity}),
                HasSubstr("has 2 infinite values"));
  for (const char *format : {"bf16", "fp16", "fp8_e5m2:tensor"})
    EXPECT_THAT(load(format, {1, infinity, 2, -infinity}),
                HasSubstr("data_offsets"));
  EXPECT_THAT(load("fp16", {1e5, 1, 1, -1e5}),
              HasSubstr("clipped 2 values of 4"));
}

TEST_F(GpuEncoding, TensorsThatComeWithScales) {
  const Shape shape{130, 40};
  const std::pair<Shape, DType> grids[] = {{{}, DType::F32},
                                           {{130, 1}, DType::BF16},
                                           {{2, 1}, DType::F16},
                                           {{130, 2}, DType::I8}};
  std::vector<uint8_t> exponents(260);
  std::ranges::generate(exponents, [&] { return 115 + random() % 16; });
  for (const auto &[grid, type] : grids)
    for (const char *storage : {"bf16", "fp8_e4m3:tensor", "fp8_e4m3:channel",
                                "fp8_e4m3:block", "mxfp8"})
      for (const char *gather : {storage, "fp8_e5m2:channel"}) {
        std::string name = addParameter(shape, {0}, storage, gather);
        addTensor(name, shape, DType::E4M3, {std::nan("")});
        if (type == DType::I8)
          tensors.push_back(
              {name + "_scale", {type, true}, grid, exponents.data()});
        else
          addTensor(name + "_scale", grid, type);
      }
  EXPECT_GT(expectSame(3).back().size(), 10'000u);
  expectNoWeightCrossed();
}

TEST_F(GpuEncoding, ExpertsThatComeOneByOne) {
  for (bool isScaled : {false, true})
    for (const char *format : {"bf16", "fp8_e4m3:channel", "mxfp8"}) {
      std::string name = addParameter({3, 4, 40}, {0, 1}, format, nullptr,
                                      "experts.gate_up_proj");
      name.resize(name.rfind('.') + 1);
      for (int part = 0; part < 6; ++part) {
        std::string matrix =
            concat(name, part / 2, part % 2 ? ".w3" : ".w1", ".weight");
        addTensor(matrix, {2, 40}, isScaled ? DType::E4M3 : DType::BF16);
        if (isScaled)
          addTensor(matrix + "_scale", {}, DType::F32);
      }
    }
  EXPECT_THAT(expectSame(2).back(), HasSubstr("data_offsets"));
}

} // namespace
} // namespace diecast::test
