// Tests reading and writing one file, on bytes put together by hand.

#include "diecast/Checkpoint/Safetensors.h"

#include "Support/Testing.h"
#include "diecast/Support/Text.h"

using namespace std::string_literals;

namespace diecast::test {
namespace {

std::string frame(const std::string &header, const std::string &data = "") {
  uint64_t length = header.size();
  return std::string(reinterpret_cast<char *>(&length), 8) + header + data;
}

std::string entry(const std::string &shape, const std::string &offsets,
                  const std::string &dtype = R"("U8")") {
  return R"({"dtype":)" + dtype + R"(,"shape":)" + shape +
         R"(,"data_offsets":)" + offsets + "}";
}

class Safetensors : public FolderTest {
protected:
  std::vector<FileTensor> open(const std::string &bytes) {
    writeFile(at("w"), bytes);
    return openSafetensors(at("w"));
  }

  const std::string unaligned =
      frame(R"({"__metadata__":{"a":"bc"},"byte":)" + entry("[]", "[0,1]") +
                R"(,"float":)" + entry("[1]", "[1,5]", R"("F32")") +
                R"(,"none":)" + entry("[0]", "[1,1]") + "}",
            "\x07\x00\x00\xC0\x3F"s);
};

TEST_F(Safetensors, ReadsUnalignedAndEmptyTensors) {
  ASSERT_NE(uint8_t(unaligned[0]) % 8, 0);
  std::vector<FileTensor> tensors = open(unaligned);
  ASSERT_EQ(tensors.size(), 3u);
  EXPECT_EQ(tensors[0].getElementType().getName(), "uint8");
  float value = 0;
  tensors[1].read(0, 1, &value);
  EXPECT_EQ(value, 1.5);
  EXPECT_THAT(tensors[2].shape, ElementsAre(0));
}

TEST_F(Safetensors, SaysWhatAFileIsInstead) {
  EXPECT_ERROR(open("version https://git-lfs.github.com/spec/v1\noid sha256:0"),
               "Git LFS pointer, not the data; run `git lfs pull`");
  EXPECT_ERROR(open("PK\3\4\0\0\10\10\0\0archive/data.pkl"s), "save_file");
  EXPECT_ERROR(open("\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20"), "pickle");
  EXPECT_ERROR(open("<!DOCTYPE html><html>"), "is not a safetensors file");
}

TEST_F(Safetensors, EveryCutIsReportedAsOne) {
  for (size_t length = 0; length < unaligned.size(); ++length)
    EXPECT_ERROR(open(unaligned.substr(0, length)), "is cut off") << length;
}

TEST_F(Safetensors, ALengthThatLooksLikeAPickleIsStillALength) {
  EXPECT_THAT(open(frame("{}" + std::string(0x280 - 2, ' '))), IsEmpty());
}

TEST_F(Safetensors, RefusesMalformedHeaders) {
  auto one = [](const std::string &text) { return R"({"t":)" + text + "}"; };
  std::string good = entry("[2]", "[0,2]");
  for (const auto &[header, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"{", "invalid JSON"},
           {"{\"\xFF\":1}", "invalid JSON"},
           {one(std::string(100000, '[')), "nested more than"},
           {one(concat(good, R"(,"t":)", good)), "'t' appears twice"},
           {one(concat(good, R"(,"u":)", good)), "'t' and 'u' overlap"},
           {one("3"), "tensor 't': expected a string 'dtype'"},
           {one(entry("2", "[0,2]")), "expected a list 'shape'"},
           {one(entry("[-2]", "[0,2]")), "whole numbers"},
           {one(entry("[2.5]", "[0,2]")), "whole numbers"},
           {one(entry("[2]", "[0,18446744073709551615]")), "whole numbers"},
           {one(entry("[4294967296,4294967296]", "[0,0]")), "too many"},
           {one(entry("[2]", "[2,0]")), "a start and an end"},
           {one(entry("[2]", "[0]")), "a start and an end"},
           {one(entry("[0]", "[9223372036854775807,9223372036854775807]")),
            "a start and an end"},
           {one(entry("[3]", "[0,2]")), "expected 3 bytes for U8 [3], found 2"},
       })
    EXPECT_ERROR(open(frame(header, "ab")), message) << header.substr(0, 99);
  EXPECT_ERROR(open(std::string(8, '\xFF') + "{}"), "a header of at most");
}

TEST_F(Safetensors, WhatSurvivesCorruptionLiesInsideTheFile) {
  std::mt19937 random = makeGenerator();
  int survivors = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string bytes = unaligned;
    bytes[random() % bytes.size()] = "0123456789-[]{}\",e"[random() % 18];
    std::string message = catchError([&] {
      char data[64];
      for (const FileTensor &tensor : open(bytes))
        tensor.read(0, TensorView{.shape = tensor.shape}.getNumElements(),
                    data);
    });
    survivors += message == "no error";
    ASSERT_THAT(message, testing::Not(HasSubstr("cannot read")));
  }
  EXPECT_GT(survivors, 0);
}

TEST_F(Safetensors, ADTypeThatDiecastLacksFailsOnlyWhenUsed) {
  std::vector<FileTensor> tensors =
      open(frame(R"({"t":)" + entry("[2]", "[0,1]", R"("F4")") + "}", "a"));
  EXPECT_ERROR(tensors.at(0).getElementType(), "has dtype F4");
}

TEST_F(Safetensors, WritesAlignedFiles) {
  float real = 1.5;
  std::vector<TensorView> tensors = {{"a", {DType::Bool}, {1}, "\1"},
                                     {"b", {DType::F32}, {}, &real}};
  writeSafetensors(tensors, at("w"));
  EXPECT_EQ(
      readFile(at("w")),
      frame(R"({"a":{"data_offsets":[4,5],"dtype":"BOOL","shape":[1]},)"
            R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}     )",
            "\x00\x00\xC0\x3F\x01"s));
  tensors[1].name = "a";
  EXPECT_ERROR(writeSafetensors(tensors, at("v")), "the name is taken");
  EXPECT_THAT(list(), ElementsAre("w"));
}

} // namespace
} // namespace diecast::test
