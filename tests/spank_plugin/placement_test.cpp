#include <gmock/gmock.h>

#include <random>

#include "tests/spank_plugin/fixtures.h"

namespace rebatch::plugin {
namespace {

Candidate with_room(const std::string& uuid, Bytes room) { return {part_of(uuid, 0), room}; }

Need need_for(int gpus, Bytes bytes) { return {gpus, Share{.bytes = bytes}}; }

TEST(Placement, TakesTheFullestGpusThatFitInTheNodesOrder) {
  const std::vector candidates{with_room("a", 16 * kGiB), with_room("b", 6 * kGiB), with_room("c", kGiB),
                               with_room("d", 4 * kGiB)};
  EXPECT_THAT(place({}, need_for(2, 4 * kGiB), candidates, {}).gpus,
              testing::ElementsAre(part_of("b", 4 * kGiB), part_of("d", 4 * kGiB)));
}

TEST(Placement, AJobGrowsOnItsOwnGpusOrNotAtAll) {
  const Reservation held{.gpus = {part_of("b", 2 * kGiB)}};
  const std::vector candidates{with_room("a", 16 * kGiB), with_room("b", 6 * kGiB)};
  EXPECT_THAT(place(held, need_for(1, 6 * kGiB), candidates, {}).gpus,
              testing::ElementsAre(part_of("b", 6 * kGiB)));
  EXPECT_THROW(place(held, need_for(1, 7 * kGiB), candidates, {}), Busy);
  EXPECT_THAT(place(held, need_for(2, kGiB), candidates, {}).gpus,
              testing::ElementsAre(part_of("b", 2 * kGiB), part_of("a", kGiB)));
}

TEST(Placement, HeadroomAbsorbsSmallForeignUse) {
  const Gpu gpu{.uuid = "a", .total = 10 * kGiB, .system = kGiB};
  EXPECT_EQ(weigh(gpu, {.foreign = 4 * kMiB}, {}, kGiB).room, 8 * kGiB);
  EXPECT_EQ(weigh(gpu, {.foreign = 3 * kGiB}, {}, kGiB).room, 6 * kGiB);
}

// The model counts the GPUs that are large enough, and those that have room.
TEST(Placement, AgreesWithASimpleModel) {
  std::mt19937 random(5);
  const std::vector<Gpu> gpus{{.uuid = "a", .total = 8 * kGiB},
                              {.uuid = "b", .total = 16 * kGiB},
                              {.uuid = "c", .total = 16 * kGiB},
                              {.uuid = "d", .total = 24 * kGiB}};
  std::vector<Reservation> running;
  int admitted = 0;
  for (JobId job = 1; job <= 3000; ++job) {
    if (!running.empty() && random() % 3 == 0) running.erase(running.begin() + random() % running.size());
    const Need need = need_for(1 + random() % 3, (1 + random() % 20) * kGiB);
    BytesByGpu booked = sum_by_gpu(running);
    std::vector<Candidate> candidates;
    int large_enough = 0, with_enough_room = 0;
    for (const Gpu& gpu : gpus) {
      ASSERT_LE(booked[gpu.uuid], gpu.total);
      large_enough += need.share->bytes <= gpu.total;
      with_enough_room += booked[gpu.uuid] + need.share->bytes <= gpu.total;
      GpuUse idle;
      for (const auto& reservation : running) idle.by_job[reservation.job] = 0;
      candidates.push_back(weigh(gpu, idle, running, 0));
    }
    if (large_enough < need.gpus) {
      EXPECT_THROW(place({job}, need, candidates, {}), UserError);
    } else if (with_enough_room < need.gpus) {
      EXPECT_THROW(place({job}, need, candidates, {}), Busy);
    } else {
      running.push_back(place({job}, need, candidates, {}));
      EXPECT_EQ(covered_by(running.back(), need), running.back().gpus);
      ++admitted;
    }
  }
  EXPECT_GT(admitted, 300);
}

}  // namespace
}  // namespace rebatch::plugin
