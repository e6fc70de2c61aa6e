// Tests files, spelling hints, message text and size arithmetic.

#include "Support/Testing.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Temporaries.h"
#include "diecast/Support/Text.h"

#include <fcntl.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast::test {
namespace {

using Files = FolderTest;

TEST_F(Files, AnAbandonedWriteLeavesTheOldFileAndNothingElse) {
  writeFile(at("a"), "old");
  OutputFile(at("a")).append("new");
  EXPECT_EQ(readFile(at("a")), "old");
  EXPECT_THAT(list(), ElementsAre("a"));
}

TEST_F(Files, AReplacedFileKeepsItsMode) {
  writeFile(at("a"), "old");
  for (fs::perms mode : {fs::perms(0600), fs::perms(0666), fs::perms(0440)}) {
    fs::permissions(at("a"), mode);
    writeFile(at("a"), "new");
    EXPECT_EQ(fs::status(at("a")).permissions(), mode);
  }
}

TEST_F(Files, AWriteRemovesOnlyTemporariesWhoseMakersHaveEnded) {
  Temporary live = createTemporary(folder, 0600);
  close(createTemporary(folder, 0600).descriptor);
  for (const char *name : {".diecast-1@another.partial", ".diecast-notes"})
    close(creat(at(name).c_str(), 0600));
  writeFile(at("a"), "");
  EXPECT_THAT(list(), testing::UnorderedElementsAre(
                          "a", ".diecast-1@another.partial", ".diecast-notes",
                          live.path.filename().string()));
  close(live.descriptor);
}

TEST_F(Files, WritingFollowsALink) {
  writeFile(at("a"), "old");
  fs::create_symlink("a", at("link"));
  writeFile(at("link"), "new");
  EXPECT_TRUE(fs::is_symlink(at("link")));
  EXPECT_EQ(readFile(at("a")), "new");
}

TEST_F(Files, AnOpenDescriptorIsAppendedTo) {
  writeFile(at("log"), "first ");
  int descriptor = open(at("log").c_str(), O_WRONLY);
  writeFile(concat("/dev/fd/", descriptor), "second");
  close(descriptor);
  EXPECT_EQ(readFile(at("log")), "first second");
}

TEST_F(Files, FaultsNameThePathAndTheCause) {
  EXPECT_ERROR(writeFile(at("no/a"), ""), "no/a': its folder does not exist");
  EXPECT_ERROR(writeFile(folder, ""), "is a directory");
  EXPECT_ERROR(readFile(at("a")), "a': no such file");
  EXPECT_ERROR(readFile(folder), "found a folder");
}

TEST_F(Files, AFileThatShrinksIsAnError) {
  writeFile(at("a"), "12345678");
  InputFile file(at("a"));
  fs::resize_file(at("a"), 2);
  EXPECT_ERROR(file.read(0, 8), "became shorter");
}

TEST_F(Files, SamenessSeesThroughLinksAndSpellings) {
  writeFile(at("a"), "");
  fs::create_hard_link(at("a"), at("b"));
  EXPECT_TRUE(isSameFile(at("a"), at("b")));
  EXPECT_TRUE(isSameFile(at("new"), at("./new")));
  EXPECT_FALSE(isSameFile(at("a"), at("new")));
}

TEST(Spelling, FindsTheNearest) {
  EXPECT_EQ(findNearest("STROAGE", {"stage", "storage", "skip"}), "storage");
  EXPECT_EQ(findNearest("time_embed", {"head", "t_embedder"}), "t_embedder");
  EXPECT_EQ(findNearest("a", {"b", "c"}), "b");
  EXPECT_EQ(findNearest("a", {}), std::nullopt);
}

TEST(Text, PrintsShapesAndNames) {
  EXPECT_EQ(printShape(std::vector<int64_t>{2, -1, 0}), "[2, ?, 0]");
  EXPECT_EQ(printNames({}), "none");
  EXPECT_THAT(printNames(std::vector<std::string>(10, "a")),
              testing::EndsWith("'a', 'a' and 2 more"));
}

TEST(Arithmetic, CountsOnlyShapesThatCanExist) {
  auto count = [](const std::vector<int64_t> &shape) {
    return countElements(shape);
  };
  EXPECT_EQ(count({}), 1);
  EXPECT_EQ(count({3, 0, 2}), 0);
  EXPECT_EQ(count({1 << 24, 1 << 24}), maxElements);
  EXPECT_EQ(count({2, -1}), std::nullopt);
  EXPECT_EQ(count({0, INT64_MAX, 2}), std::nullopt);
}

} // namespace
} // namespace diecast::test
