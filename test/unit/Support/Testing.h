// What the tests of libraries that touch files and throw Error have in common.

#ifndef DIECAST_TEST_UNIT_SUPPORT_TESTING_H
#define DIECAST_TEST_UNIT_SUPPORT_TESTING_H

#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <random>

namespace diecast::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Gives the same numbers on every run, so that a failure can be repeated.
inline std::mt19937 makeGenerator(uint32_t seed = 1) {
  return std::mt19937(seed);
}

/// The message of the Error that `work` throws, or `no error`.
template <typename Work> std::string catchError(const Work &work) {
  try {
    work();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

/// Expects an Error whose message holds `text`.
#define EXPECT_ERROR(statement, text)                                          \
  EXPECT_THAT(::diecast::test::catchError([&] { statement; }),                 \
              ::testing::HasSubstr(text))

/// Gives each test an empty folder, and removes it afterwards.
class FolderTest : public testing::Test {
protected:
  void SetUp() override {
    folder = std::filesystem::temp_directory_path() / "diecast-test-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string at(const std::string &name) const { return folder + "/" + name; }

  /// Sorted, hidden files included.
  std::vector<std::string> list(const std::string &name = "") const {
    std::vector<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator(at(name)))
      names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

  std::string folder;
};

} // namespace diecast::test

#endif // DIECAST_TEST_UNIT_SUPPORT_TESTING_H
