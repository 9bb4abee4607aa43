#pragma once

#include <nccl.h>

#include <atomic>
#include <functional>
#include <span>
#include <string>

namespace rebatch::simulator {

// Where the ranks of one communicator exchange bytes. It is a memory file with no name: the others open it
// through /proc, so they need to share only process ids with its maker, and nothing is left however they end.
class Meeting {
 public:
  static constexpr std::size_t kLargestPart = 256 << 10;
  // Reads every rank's part, and writes the outcome, which has room for all of them.
  using Combine = std::function<void(std::span<const char* const> parts, char* outcome)>;

  static ncclUniqueId make();
  Meeting(const ncclUniqueId& id, int rank, int world);
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;
  ~Meeting();

  // Sleeps until every rank has brought a part, and returns what the last to come made of them. Null once
  // this rank has left. `purpose` is the same on all ranks, or they wait for ever, as NCCL's would.
  const char* exchange(std::uint64_t purpose, std::span<const char> part, const Combine& combine);
  void leave();

  bool is_open() const { return hall_ != nullptr; }
  // A rank that this one waits for has ended or left.
  bool misses_a_peer() const { return misses_a_peer_; }

 private:
  struct Hall;
  struct Seat;

  Seat& seat(int rank) const;
  std::size_t size() const;
  bool is_a_peer_gone() const;

  int rank_, world_;
  Hall* hall_ = nullptr;
  std::atomic<bool> left_ = false, misses_a_peer_ = false;
};

}  // namespace rebatch::simulator
