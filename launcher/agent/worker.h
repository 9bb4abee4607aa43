#pragma once

#include <poll.h>

#include <array>
#include <deque>

#include "common/cgroup.h"
#include "launcher/agent/memory_gauge.h"
#include "launcher/agent/outlet.h"
#include "launcher/agent/save_watch.h"
#include "launcher/agent/standby.h"

namespace rebatch::agent {

// One life of a rank's process, with all that it starts.
class Worker {
 public:
  Worker(const Start& start, warm::Standby& standby);

  std::array<pollfd, 3> descriptors() const;
  // Passes output on, and returns the whole lines that came over the channel.
  std::string pump(const pollfd* ready);
  void tell(std::string_view line);
  // Sends the signal now, unless a checkpoint is being written. Then retry_kill() does.
  void kill(const Kill& order);
  // Returns word for the coordinator, now and then, while the signal is still held back.
  std::optional<Saving> retry_kill();

  // How long until sample() or retry_kill() has work.
  std::chrono::milliseconds until_sample() const;
  std::optional<Usage> sample();

  // If the worker has ended: ends its descendants, and adds its last messages to `lines`.
  std::optional<Exited> reap(std::string& lines);

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<pid_t> own_group() const;
  void send_signal(int signal);
  bool waits_for_wrapped_script() const;
  std::size_t pass_output(std::size_t stream);
  void let_output_gather(std::size_t stream);
  bool read_channel(std::string& lines);
  void keep(std::string_view output);

  warm::Standby& standby_;
  pid_t pid_ = -1;
  std::array<Fd, 2> streams_;  // standard output and error
  std::array<Outlet, 2> outlets_;
  std::array<std::optional<int>, 2> pipe_sizes_;  // once widened; -1 if that failed
  Fd channel_;
  Fd log_;
  std::string partial_message_;
  std::string tail_;
  Bytes printed_ = 0;
  Clock::time_point last_traceback_ = Clock::now();

  bool ordered_ = false;
  SaveWatch saves_;
  int held_signal_ = 0;
  Clock::time_point hold_until_;
  Clock::time_point next_word_;
  int sent_signal_ = 0;
  std::optional<int> wait_status_;

  bool watch_memory_;
  MemoryGauge gauge_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point next_sample_ = started_;
  std::optional<MemoryCgroup> cgroup_ = MemoryCgroup::of();
  std::deque<std::pair<Clock::time_point, std::int64_t>> oom_counts_;
};

}  // namespace rebatch::agent
