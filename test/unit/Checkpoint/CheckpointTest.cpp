// Tests finding tensors in files, indexes and folders.

#include "diecast/Checkpoint/SavedWeights.h"

#include "Support/Testing.h"

namespace diecast::test {
namespace {

using Names = std::vector<std::string>;

class Checkpoints : public FolderTest {
protected:
  void save(const std::string &file, const Names &names) {
    static const float zeros[2] = {};
    std::vector<TensorView> tensors;
    for (const std::string &name : names)
      tensors.push_back({name, {DType::F32}, {2}, zeros});
    writeSafetensors(tensors, at(file + ".safetensors"));
  }

  void saveIndex(const std::string &map) {
    writeFile(at("m.safetensors.index.json"), R"({"weight_map":)" + map + "}");
  }

  /// `file:name` for each request.
  Names find(const std::vector<Names> &names, int64_t extent = 2) {
    std::vector<WeightRequest> requests;
    requests.reserve(names.size());
    for (const Names &aliases : names)
      requests.push_back({aliases, {extent}});
    Names found;
    for (const std::optional<SavedTensor> &tensor :
         findSavedWeights(folder, requests).tensors) {
      const FileTensor &codes = tensor->getParts().front().codes;
      found.push_back(codes.file->getPath().stem().string() + ":" + codes.name);
    }
    return found;
  }
};

TEST_F(Checkpoints, TheIndexChoosesBetweenShards) {
  save("1", {"a", "b"});
  save("2", {"b"});
  EXPECT_THAT(find({{"a"}}), ElementsAre("1:a"));
  EXPECT_ERROR(find({{"b"}}), "is also in");
  saveIndex(R"({"a":"1.safetensors","b":"2.safetensors"})");
  EXPECT_THAT(find({{"a"}, {"b"}}), ElementsAre("1:a", "2:b"));
  EXPECT_EQ(openCheckpoint(at("m.safetensors.index.json")).listedFiles.size(),
            3u);

  save("2", {"c"});
  EXPECT_ERROR(find({{"b"}}), "'b' in '2.safetensors', which does not hold it");
  std::filesystem::remove(at("2.safetensors"));
  EXPECT_ERROR(find({{"a"}}), "2.safetensors' is missing");
}

TEST_F(Checkpoints, RefusesMalformedIndexes) {
  for (const char *map : {"[]", "{", R"({"a":1})", R"({"a":""})",
                          R"({"a":"/x"})", R"({"a":"x/../../y"})"}) {
    saveIndex(map);
    EXPECT_ERROR(find({}), "is not a safetensors index") << map;
  }
}

TEST_F(Checkpoints, SaysWhatAFolderHoldsInstead) {
  EXPECT_ERROR(find({}), "expected *.safetensors files");
  writeFile(at("pytorch_model.bin"), "PK\3\4 and so on");
  EXPECT_ERROR(find({}), "pytorch_model.bin' is a pickle");
}

TEST_F(Checkpoints, DropsAPrefixAndFollowsAliases) {
  save("w", {"wte.weight", "h.0.w", "unused"});
  EXPECT_THAT(find({{"lm_head.weight", "transformer.wte.weight"},
                    {"transformer.h.0.w"}}),
              ElementsAre("w:wte.weight", "w:h.0.w"));
}

TEST_F(Checkpoints, AddsAPrefixOnlyWhenOneFits) {
  save("w", {"ema.a", "model.a", "model.b"});
  EXPECT_THAT(find({{"a"}, {"b"}}), ElementsAre("w:model.a", "w:model.b"));
  EXPECT_ERROR(find({{"a"}}), "could be 'ema.a' or 'model.a'");
}

TEST_F(Checkpoints, NeverBorrowsAnotherModulesTensor) {
  save("w", {"embed", "vision.norm", "text.a", "b"});
  EXPECT_ERROR(find({{"embed"}, {"norm"}}), "'norm' is missing");
  EXPECT_ERROR(find({{"text.a"}, {"text.b"}}), "'text.b' is missing");
  EXPECT_ERROR(find({{"embed"}, {"decoder.embed"}}),
               "'decoder.embed' is missing");
}

TEST_F(Checkpoints, DescribesMissingAndMisshapenTensors) {
  save("w", {"fc1.weight", "fc2.weights"});
  EXPECT_ERROR(find({{"fc1.weight"}, {"fc2.weight"}}),
               "the nearest name is 'fc2.weights'");
  EXPECT_ERROR(find({{"fc1.weight"}}, 3),
               "w.safetensors' has shape [2], but the model expects [3]");
}

TEST_F(Checkpoints, NeverDropsAScale) {
  for (std::string scale :
       {"fc.weight_scale", "fc.weight_scale_inv", "fc.scale_weight"}) {
    save("w", {"fc.weight", scale});
    EXPECT_ERROR(find({{"model.fc.weight"}}), "has the scale '" + scale + "'");
    EXPECT_EQ(find({{"fc.weight"}, {scale}}).size(), 2u);
  }
  saveIndex(R"({"fc.weight":"w.safetensors"})");
  EXPECT_ERROR(find({{"fc.weight"}}), "has the scale");
}

} // namespace
} // namespace diecast::test
