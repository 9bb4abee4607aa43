#include "tests/gpu/simulator/driver/meeting.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "tests/gpu/simulator/machine.h"

namespace rebatch::simulator {
namespace {

// The standard library's wait for an atomic has no timeout, and wakes no other process.
void sleep_while(std::atomic<std::uint32_t>& word, std::uint32_t value) {
  const timespec longest{0, 200'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &longest);
}

void wake_all(std::atomic<std::uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace

// The file holds the hall, a seat for each rank, and the outcome.
struct alignas(64) Meeting::Hall {
  std::atomic<std::uint32_t> rounds, arrived;
};

struct alignas(64) Meeting::Seat {
  std::array<char, kLargestPart> part;
  std::uint64_t purpose;
  std::atomic<int> pid;
  std::atomic<bool> left;
};

ncclUniqueId Meeting::make() {
  ncclUniqueId id{};
  const int file = memfd_create("simulated-nccl", MFD_CLOEXEC);
  std::snprintf(id.internal, sizeof id.internal, "/proc/%d/fd/%d", getpid(), file);
  return id;
}

Meeting::Meeting(const ncclUniqueId& id, int rank, int world) : rank_(rank), world_(world) {
  // The maker may have ended, and its pid be another's.
  std::error_code unreadable;
  if (!std::filesystem::read_symlink(id.internal, unreadable).string().starts_with("/memfd:simulated-nccl"))
    return;
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  void* start = ftruncate(file, size()) == 0
                    ? mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                    : MAP_FAILED;
  close(file);
  if (start == MAP_FAILED) return;
  hall_ = static_cast<Hall*>(start);
  seat(rank_).pid = getpid();
}

Meeting::~Meeting() {
  if (is_open()) munmap(hall_, size());
}

Meeting::Seat& Meeting::seat(int rank) const { return reinterpret_cast<Seat*>(hall_ + 1)[rank]; }
std::size_t Meeting::size() const { return sizeof(Hall) + world_ * (sizeof(Seat) + kLargestPart); }

bool Meeting::is_a_peer_gone() const {
  return std::any_of(&seat(0), &seat(world_),
                     [](const Seat& peer) { return peer.left || (peer.pid != 0 && !is_alive(peer.pid)); });
}

// The outcome is overwritten only when all ranks have come to the next round, and so have read it.
const char* Meeting::exchange(std::uint64_t purpose, std::span<const char> part, const Combine& combine) {
  if (left_) return nullptr;
  char* outcome = reinterpret_cast<char*>(&seat(world_));
  std::copy(part.begin(), part.end(), seat(rank_).part.begin());
  seat(rank_).purpose = purpose;
  const std::uint32_t round = hall_->rounds;
  if (++hall_->arrived == static_cast<std::uint32_t>(world_)) {
    if (std::all_of(&seat(0), &seat(world_), [&](const Seat& peer) { return peer.purpose == purpose; })) {
      std::vector<const char*> parts(world_);
      for (int rank = 0; rank < world_; ++rank) parts[rank] = seat(rank).part.data();
      combine(parts, outcome);
      hall_->arrived = 0;
      ++hall_->rounds;
      wake_all(hall_->rounds);
    } else {
      std::fputs("simulated GPU: the ranks called different collectives, and wait for ever\n", stderr);
    }
  }
  for (;;) {
    sleep_while(hall_->rounds, round);
    const bool gone = hall_->rounds == round && is_a_peer_gone();
    if (hall_->rounds != round) return outcome;
    if (left_) return nullptr;
    if (gone) misses_a_peer_ = true;
  }
}

void Meeting::leave() {
  left_ = true;
  if (!is_open()) return;
  seat(rank_).left = true;
  wake_all(hall_->rounds);
}

}  // namespace rebatch::simulator
