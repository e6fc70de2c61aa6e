// The manifest's layout, its frozen sample, and the texts that it refuses.

#include "diecast/Artifact/Manifest.h"

#include "Support/Testing.h"
#include "diecast/Support/Text.h"

namespace diecast::test {
namespace {

/// A release wrote it, so it never changes.
std::string readSample() { return readFile(DIECAST_SAMPLES "manifest1.json"); }

/// What is said of the sample, with its first `from` changed.
std::string edit(std::string_view from, std::string_view to) {
  std::string text = readSample();
  text.replace(text.find(from), from.size(), to);
  return catchError([&] { Manifest::parse(text, "m.json"); });
}

TEST(Manifest, ReadsTheFrozenSampleOfVersion1) {
  Manifest manifest = Manifest::parse(readSample(), "m.json");
  std::vector<std::string> tensors, groups;
  for (const Manifest::Tensor &tensor : manifest.getTensors()) {
    std::string &line = tensors.emplace_back(
        concat(tensor.name, " ", tensor.encoding.format.getName()));
    for (size_t plane = 0; plane < tensor.offsets.size(); ++plane)
      line += concat(" ", tensor.offsets[plane], "+",
                     tensor.encoding.getPlane(plane).getByteSize());
  }
  for (const Manifest::Group &group : manifest.getGroups())
    groups.push_back(concat(group.name, " ", group.offset, "+", group.bytes));
  EXPECT_THAT(
      tensors,
      ElementsAre("embed.weight bf16 0+40", "steps int64 64+8",
                  "layers.0.up.weight fp8_e4m3:block 128+40000 40128+16",
                  "layers.0.down.weight mxfp8 40192+520 40768+24",
                  "layers.0.router.bias fp32 40832+8"));
  EXPECT_THAT(groups, ElementsAre(". 0+128", "layers.0 128+40768"));
  EXPECT_EQ(manifest.find("head.weight"), 0);
  EXPECT_TRUE(manifest.getTensors()[1].isBuffer);
  EXPECT_TRUE(manifest.getTensors()[2].failOnOverflow);
  EXPECT_EQ(manifest.print(), readSample());
}

TEST(Manifest, PlacesEveryPlaneOfAFormat) {
  static constexpr Plane planes[] = {
      {Plane::Role::Scale, DType::E4M3, {1, 16}},
      {Plane::Role::Scale, DType::F32, Plane::perTensor}};
  static constexpr FormatRow row{"three", DType::E2M1, planes};
  Manifest manifest(
      Manifest::Role::Wire,
      {{.name = "w", .encoding = Encoding::get({5, 48}, Format(row), {0})}});
  // 120 bytes of codes, 15 of scales, and 4 of the tensor's scale.
  EXPECT_THAT(manifest.print(),
              HasSubstr(R"("offset": 0, "scale_extents": [1,16], )"
                        R"("scale_offset": 128, "scale_2_offset": 192})"));
  EXPECT_EQ(manifest.getByteSize(), 256);
}

TEST(Manifest, RefusesANewerVersionByName) {
  EXPECT_THAT(edit(R"(: 1, "role")", R"(: 2, "new key": 0, "role")"),
              HasSubstr("'m.json': expected version 1, found version 2; "
                        "upgrade Diecast"));
}

TEST(Manifest, AnEditorsLineEndsAndMarkChangeNothing) {
  std::string windows = "\xEF\xBB\xBF";
  for (char letter : readSample())
    windows += letter == '\n' ? "\r\n\t" : std::string(1, letter);
  EXPECT_EQ(Manifest::parse(windows, "m.json").print(), readSample());
}

TEST(Manifest, NamesWhatIsWrong) {
  const char *cases[][3] = {
      {"diecast_manifest", "weight_map", "`diecast manifest` writes one"},
      {"\n]}", "", "where it ends too soon"},
      {"bf16", "fp32", "expected 128 as the offset of 'steps', found 64"},
      {"bf16", "int4", "a format such as bf16, mxfp8 or int64 for 'format'"},
      {"40768", "40704", "40768 as the scale offset of 'layers.0.down.weight'"},
      {"40896", "64", "expected 40896 as the size in bytes"},
      {"[5,4]", "[5,-4]", "whole numbers from 0 for 'shape' of tensor 0"},
      {"[5,4]", "[4294967296,4294967296]", "'embed.weight' to have at most"},
      {"[1,32]", "[0,32]", "cannot have a scale for each [0, 32] values"},
      {"head.weight", "steps", "found 'steps' twice"},
      {"\"overflow\"", "\"overflows\"", "unexpected key 'overflows'"},
      {"\".\"", "\"layers.0\"", "group 'layers.0' together, found 'steps'"}};
  for (auto [from, to, message] : cases)
    EXPECT_THAT(edit(from, to), HasSubstr(message));
  EXPECT_ERROR(Manifest::parse(readSample(), "m.json").find("step"),
               "no tensor 'step'; the nearest is 'steps'");
}

TEST(Manifest, NamesEachLimit) {
  EXPECT_THAT(edit("\n", std::string(Manifest::maxTextBytes, ' ')),
              HasSubstr("at most 64 MiB"));
  EXPECT_THAT(edit("\n", std::string(100'000, '[')),
              HasSubstr("nested more than 64 deep"));
  std::string many;
  for (int64_t i = 0; i < Manifest::maxTensors; ++i)
    many += "{},";
  EXPECT_THAT(edit("\n", many), HasSubstr("more than 262144 entries"));
}

} // namespace
} // namespace diecast::test
