// Tests how a step's parts are spread over threads.

#include "Runtime/Team.h"

#include "Support/Testing.h"
#include "diecast/Support/Text.h"

#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

namespace diecast::test {
namespace {

using testing::Each;

TEST(Team, APhaseSeesAllOfTheOneBefore) {
  Team team(4);
  team.hold([&] {
    for (int64_t round = 0; round < 2000; ++round) {
      int64_t parts = 1 + round % 7;
      std::vector<int64_t> calls(parts), sums(parts);
      team.run(parts, [&](int64_t part) { ++calls[part]; });
      team.run(parts, [&](int64_t part) {
        for (int64_t count : calls)
          sums[part] += count;
      });
      ASSERT_THAT(sums, Each(parts));
    }
  });
}

TEST(Team, PartsRunAtOnce) {
  std::latch met(3);
  std::vector<std::thread::id> threads(3);
  Team(3).run(3, [&](int64_t part) {
    threads[part] = std::this_thread::get_id();
    met.arrive_and_wait();
  });
  EXPECT_THAT(threads, testing::Contains(std::this_thread::get_id()).Times(1));
}

TEST(Team, ThrowsTheLowestPartsFaultAndStaysUsable) {
  Team team(3);
  std::atomic<int64_t> calls = 0;
  auto count = [&](int64_t) { ++calls; };
  auto fail = [](int64_t part) {
    if (part >= 2)
      throw Error(concat("part ", part));
  };
  team.hold([&] {
    EXPECT_ERROR(team.run(6, fail), "part 2");
    team.run(6, count);
  });
  EXPECT_ERROR(team.hold([] { throw Error("between runs"); }), "between runs");
  team.run(6, count);
  EXPECT_EQ(calls, 12);
}

TEST(Team, APartMayRunPartsOfItsOwn) {
  Team team(2);
  std::vector<int64_t> calls(12);
  team.run(4, [&](int64_t outer) {
    team.run(3, [&](int64_t inner) { ++calls[3 * outer + inner]; });
  });
  EXPECT_THAT(calls, Each(1));
}

TEST(Team, RunsOnBothSidesOfAFork) {
  auto meet = [] {
    std::latch met(2);
    Team(2).run(2, [&](int64_t) { met.arrive_and_wait(); });
  };
  auto meetAndExit = [&] {
    alarm(60);
    meet();
    _exit(0);
  };
  meet();
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(meetAndExit(), testing::ExitedWithCode(0), "");
  meet();
}

} // namespace
} // namespace diecast::test
