// Tests weights from the host's memory: taking, replacing and saving them.

#include "Runtime/Builder.h"
#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Text.h"

#include <list>

namespace diecast::test {
namespace {

using Values = std::vector<std::vector<float>>;

class Replacing : public FolderTest {
protected:
  void open(int64_t ranks = 2) {
    if (model.schedule.steps.empty())
      model.outputParameters();
    session.emplace(model, SessionOptions{ranks});
  }

  TensorView view(const std::string &name) {
    auto parameter = std::ranges::find_if(
        model.schedule.parameters,
        [&](const Parameter &each) { return each.names.front() == name; });
    return {name,
            {DType::F32},
            parameter->storage.shape,
            model.weights.at(name).data()};
  }

  /// Each parameter as steps see it.
  Values decode() {
    size_t ranks = session->getLocalRanks().size();
    session->setInputs(std::vector<std::vector<TensorView>>(ranks));
    session->run();
    Values values;
    for (const TensorView &output : session->getOutputs(ranks - 1))
      values.push_back(getValues(output));
    return values;
  }

  Values decodeFresh() {
    model.saveWeights(at("w"));
    open();
    session->loadWeights(at("w"));
    return decode();
  }

  void gatherAs(ParameterId id, const char *format, int64_t channelAxis = 0) {
    Encoding &gather = model.schedule.parameters[id].gather;
    gather = Encoding::get(gather.shape, *Format::parse(format), {channelAxis});
  }

  Builder model;
  std::optional<Session> session;
};

TEST_F(Replacing, SomeWeightsChangeAndTheOthersStay) {
  model.addParameter("a", {5, 40}, "mxfp8");
  model.addParameter("b", {3, 4}, "fp8_e4m3:tensor");
  open();
  EXPECT_ERROR(session->replaceWeights(std::array{view("a")}),
               "before a call of loadWeights or setWeights");
  session->setWeights(std::array{view("a"), view("b")});
  Values before = decode();
  for (float &value : model.weights["b"])
    value = 3 * value + 1;
  session->replaceWeights(std::array{view("b")});
  Values after = decode();
  EXPECT_EQ(after[0], before[0]);
  EXPECT_NE(after[1], before[1]);
  EXPECT_EQ(after, decodeFresh());
}

TEST_F(Replacing, NamesMatchAsInACheckpoint) {
  model.addParameter("net.a", {2}, "bf16", 0, {1, 2});
  model.addParameter("net.b", {2}, "bf16", 0, {3, 4});
  model.schedule.parameters[0].names.emplace_back("net.tied");
  model.schedule.unread = {"net.spare"};
  open();
  auto rename = [&](const char *own, const char *name) {
    TensorView tensor = view(own);
    tensor.name = name;
    return tensor;
  };
  session->setWeights(
      std::array{rename("net.a", "tied"), rename("net.b", "b")});
  EXPECT_EQ(decode(), (Values{{1, 2}, {3, 4}}));
  session->replaceWeights(
      std::array{rename("net.b", "net.tied"), rename("net.a", "net.spare")});
  EXPECT_EQ(decode(), (Values{{3, 4}, {3, 4}}));

  EXPECT_ERROR(session->setWeights(std::array{view("net.a")}),
               "'net.b' is missing from the given tensors");
  EXPECT_ERROR(session->replaceWeights(std::array{rename("net.b", "net.bb")}),
               "no tensor 'net.bb', and its nearest name is 'net.b'");
  EXPECT_ERROR(session->replaceWeights(
                   std::array{view("net.a"), rename("net.b", "net.tied")}),
               "whose values differ");
  EXPECT_ERROR(
      session->replaceWeights(std::array{view("net.a"), view("net.a")}),
      "one tensor named 'net.a', found two");
}

TEST_F(Replacing, BadInputChangesNothing) {
  model.addParameter("a", {2}, "bf16", 0, {1, 2});
  model.addParameter("b", {2}, "fp16", 0, {3, 4});
  model.schedule.parameters[1].failOnOverflow = true;
  Values before = decodeFresh();
  model.weights = {{"a", {5, 6}}, {"b", {7, 1e6}}};
  TensorView misshapen = view("b"), integers = view("b");
  misshapen.shape = {1, 2};
  integers.element = {DType::I32};
  for (const auto &[bad, message] :
       {std::pair(view("b"), "clipped 1 value of 2"),
        std::pair(misshapen, "'b' has shape [1, 2], but the model expects [2]"),
        std::pair(integers, "'b' is int32")}) {
    EXPECT_ERROR(session->replaceWeights(std::array{view("a"), bad}), message);
    EXPECT_ERROR(session->setWeights(std::array{view("a"), bad}), message);
    EXPECT_EQ(decode(), before);
  }
  model.saveWeights(at("w"));
  EXPECT_ERROR(session->loadWeights(at("w")), "clipped 1 value of 2");
  EXPECT_EQ(decode(), before);
}

TEST_F(Replacing, SavedWeightsOpenBitForBitOnAnyRanks) {
  for (const char *storage : {"fp32", "bf16", "fp8_e5m2", "fp8_e4m3:tensor",
                              "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"})
    for (const char *gather : {storage, "fp16", "fp8_e4m3:channel", "mxfp8"}) {
      std::string name = concat("m", model.weights.size(), ".weight");
      gatherAs(model.addParameter(name, {130, 40}, storage), gather);
    }
  // A second form, which can no longer be made from the first.
  Parameter copy = model.schedule.parameters[7];
  copy.copyOf = 7;
  model.schedule.parameters.push_back(copy);
  gatherAs(model.schedule.parameters.size() - 1, "mxfp8", /*channelAxis=*/1);
  // The usual name of a scale is the model's own.
  model.addParameter("m12.weight_scale", {1}, "fp32");

  Values before = decodeFresh();
  session->saveWeights(at("saved"));
  for (int64_t ranks : {1, 3}) {
    open(ranks);
    EXPECT_ERROR(session->saveWeights(at("again")), "before a call of");
    EXPECT_THAT(session->loadWeights(at("saved")).warnings, testing::IsEmpty());
    EXPECT_TRUE(decode() == before);
    session->saveWeights(at("again"));
    EXPECT_TRUE(readFile(at("again")) == readFile(at("saved")));
  }

  // Its tensors alone give the same, though they have no metadata.
  std::list<std::string> bytes;
  std::vector<TensorView> tensors;
  for (const FileTensor &tensor : openSafetensors(at("saved")))
    tensors.push_back(
        {tensor.name, tensor.getElementType(), tensor.shape,
         bytes.emplace_back(tensor.readBytes(0, tensor.bytes)).data()});
  open();
  session->setWeights(tensors);
  EXPECT_TRUE(decode() == before);
  session->replaceWeights(tensors);
  EXPECT_TRUE(decode() == before);
}

} // namespace
} // namespace diecast::test
