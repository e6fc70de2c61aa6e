// Tests how a step's parts are spread over threads.

#include "diecast/Support/ThreadPool.h"

#include "Support/Testing.h"
#include "diecast/Support/Text.h"

#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

namespace diecast::test {
namespace {

using testing::Each;

TEST(ThreadPool, APhaseSeesAllOfTheOneBefore) {
  ThreadPool pool(4);
  pool.hold([&] {
    for (int64_t round = 0; round < 2000; ++round) {
      int64_t parts = 1 + round % 7;
      std::vector<int64_t> calls(parts), sums(parts);
      pool.run(parts, [&](int64_t part) { ++calls[part]; });
      pool.run(parts, [&](int64_t part) {
        for (int64_t count : calls)
          sums[part] += count;
      });
      ASSERT_THAT(sums, Each(parts));
    }
  });
}

TEST(ThreadPool, PartsRunAtOnce) {
  std::latch met(3);
  std::vector<std::thread::id> threads(3);
  ThreadPool(3).run(3, [&](int64_t part) {
    threads[part] = std::this_thread::get_id();
    met.arrive_and_wait();
  });
  EXPECT_THAT(threads, testing::Contains(std::this_thread::get_id()).Times(1));
}

TEST(ThreadPool, ThrowsTheLowestPartsFaultAndStaysUsable) {
  ThreadPool pool(3);
  std::atomic<int64_t> calls = 0;
  auto count = [&](int64_t) { ++calls; };
  auto fail = [](int64_t part) {
    if (part >= 2)
      throw Error(concat("part ", part));
  };
  pool.hold([&] {
    EXPECT_ERROR(pool.run(6, fail), "part 2");
    pool.run(6, count);
  });
  EXPECT_ERROR(pool.hold([] { throw Error("between runs"); }), "between runs");
  pool.run(6, count);
  EXPECT_EQ(calls, 12);
}

TEST(ThreadPool, APartMayRunPartsOfItsOwn) {
  ThreadPool pool(2);
  std::vector<int64_t> calls(12);
  pool.run(4, [&](int64_t outer) {
    pool.run(3, [&](int64_t inner) { ++calls[3 * outer + inner]; });
  });
  EXPECT_THAT(calls, Each(1));
}

TEST(ThreadPool, RunsOnBothSidesOfAFork) {
  auto meet = [] {
    std::latch met(2);
    ThreadPool(2).run(2, [&](int64_t) { met.arrive_and_wait(); });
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
