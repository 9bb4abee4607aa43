#include "launcher/agent/worker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/job/protocol.h"
#include "launcher/system/process.h"
#include "launcher/system/process_tree.h"

namespace rebatch::agent {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBlockBytes = 64 * kKiB;
constexpr std::size_t kTailBytes = 64 * kKiB;
// An older kill, which the worker outlived, does not explain its death.
constexpr auto kOomMemory = 30s;

// Closes the descriptor at its end.
std::string_view read_some(Fd& from) {
  static std::array<char, kBlockBytes> block;
  const ssize_t count = from ? read(from.get(), block.data(), block.size()) : -1;
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) from.reset();
  return {block.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

std::string last_line_of(std::string_view output) {
  constexpr std::size_t kMostBytes = 256;
  output.remove_prefix(output.size() - std::min(output.size(), kMostBytes));
  output = output.substr(0, output.find_last_not_of("\r\n") + 1);
  return std::string(output.substr(output.find_last_of("\r\n") + 1));
}

// The plugin keeps its cap in the same variable, and PyTorch reads only the first of the two that is set.
void expand_segments(Command& command) {
  const char* name = env_text(kAllocatorVariables[0]) || !env_text(kAllocatorVariables[1])
                         ? kAllocatorVariables[0]
                         : kAllocatorVariables[1];
  const auto settings = env_text(name);
  command.set[name] = (settings ? *settings + "," : "") + "expandable_segments:True";
}

}  // namespace

Worker::Worker(const Start& start, warm::Standby& standby)
    : standby_(standby),
      outlets_{{{start.routes[0], STDOUT_FILENO}, {start.routes[1], STDERR_FILENO}}},
      log_(open_log(start.log)),
      saves_(start.checkpoints),
      watch_memory_(start.watch_memory) {
  std::error_code ignored;
  fs::create_directories(start.folder, ignored);
  oom_counts_.emplace_back(Clock::now(), cgroup_ ? cgroup_->oom_kills().value_or(0) : 0);
  Command command{start.argv, start.environment, {kSecretVariable}};
  Pipe output;
  Pipe error;
  Fd worker_end;
  if (start.expands_segments) expand_segments(command);
  if (start.stop_by == StopBy::kMessage) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_errno("cannot make a socket");
    channel_.reset(ends[0]);
    worker_end.reset(ends[1]);
    command.set[protocol::kChannelVariable] = std::to_string(kChannelFd);
  }
  pid_ = standby.start(command, {.output = output.write.get(),
                                 .error = error.write.get(),
                                 .channel = worker_end.get(),
                                 .own_session = true,
                                 .death_signal = SIGKILL,
                                 .first_to_die = true,
                                 .ignores_warnings = start.ignores_warnings});
  streams_ = {std::move(output.read), std::move(error.read)};
  for (const pollfd& watched : descriptors()) fcntl(watched.fd, F_SETFL, O_NONBLOCK);
}

std::array<pollfd, 3> Worker::descriptors() const {
  return {{{streams_[0].get(), POLLIN, 0}, {streams_[1].get(), POLLIN, 0}, {channel_.get(), POLLIN, 0}}};
}

std::string Worker::pump(const pollfd* ready) {
  std::string lines;
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    if (ready[stream].revents != 0 && pass_output(stream) < kBlockBytes) let_output_gather(stream);
  }
  if (ready[streams_.size()].revents != 0) read_channel(lines);
  return lines;
}

// To wake the agent costs a worker more than the write itself. So one that prints much gets a wide pipe,
// of which a user may have only a few, and is left to fill it for a moment.
void Worker::let_output_gather(std::size_t stream) {
  if (printed_ < kMiB) return;
  if (!pipe_sizes_[stream]) pipe_sizes_[stream] = fcntl(streams_[stream].get(), F_SETPIPE_SZ, int{kMiB});
  if (pipe_sizes_[stream] > 0) std::this_thread::sleep_for(1ms);
}

std::size_t Worker::pass_output(std::size_t stream) {
  const std::string_view bytes = read_some(streams_[stream]);
  outlets_[stream].write(bytes);
  keep(bytes);
  return bytes.size();
}

void Worker::keep(std::string_view output) {
  if (log_) write_all(log_.get(), output);
  printed_ += std::ssize(output);
  // The word may begin in the block before.
  constexpr std::string_view kTraceback = "Traceback";
  const std::size_t unseen = tail_.size() - std::min(tail_.size(), kTraceback.size() - 1);
  tail_.append(output);
  if (tail_.find(kTraceback, unseen) != std::string::npos) last_traceback_ = Clock::now();
  if (tail_.size() > 4 * kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
}

bool Worker::read_channel(std::string& lines) {
  const std::string_view bytes = read_some(channel_);
  partial_message_.append(bytes);
  for (std::size_t end = 0; (end = partial_message_.find('\n')) != std::string::npos;
       partial_message_.erase(0, end + 1)) {
    const std::string line = partial_message_.substr(0, end + 1);
    lines += line;
    // Every rank may fail alike; the console gets one of them, and each log its own.
    if (line.find(protocol::Failure::kType) == std::string::npos) continue;
    if (const auto failure = decode<protocol::Failure>(Json::parse(line))) keep(failure->text + "\n");
  }
  return !bytes.empty();
}

void Worker::tell(std::string_view line) { write_all(channel_.get(), line); }

std::vector<pid_t> Worker::own_group() const {
  std::vector<pid_t> group = descendants();
  std::erase_if(group, [&](pid_t process) { return getpgid(process) != pid_; });
  return group;
}

void Worker::kill(const Kill& order) {
  siginfo_t ended{};
  waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
  ordered_ = ordered_ || ended.si_pid == 0;
  held_signal_ = order.signal;
  const std::chrono::duration<double> patience(saves_.knows_checkpoints() ? order.patience : 0);
  hold_until_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(patience);
  next_word_ = {};
  if (patience.count() <= 0) send_signal(std::exchange(held_signal_, 0));
}

std::optional<Saving> Worker::retry_kill() {
  if (held_signal_ == 0) return std::nullopt;
  const auto saving = [&] {
    return Clock::now() < hold_until_ ? saves_.file_under_way(descendants()) : std::nullopt;
  };
  auto file = saving();
  if (!file) {
    // The group stands still from the last look until the signal, so that no save begins in between.
    ::kill(-pid_, SIGSTOP);
    if (file = saving(); !file) send_signal(std::exchange(held_signal_, 0));
    ::kill(-pid_, SIGCONT);
  }
  if (!file || Clock::now() < next_word_) return std::nullopt;
  next_word_ = Clock::now() + 1s;
  return Saving{*file};
}

// A script that saves on a signal first ends its step, and fails at that if its loaders have died.
void Worker::send_signal(int signal) {
  sent_signal_ = signal;
  const std::vector<pid_t> group = signal == SIGKILL ? std::vector<pid_t>() : own_group();
  if (std::none_of(group.begin(), group.end(), is_data_loader)) return void(::kill(-pid_, signal));
  for (const pid_t process : group) {
    if (!is_data_loader(process)) ::kill(process, signal);
  }
}

// A shell round the script dies of the signal at once, while the script still saves.
bool Worker::waits_for_wrapped_script() const {
  if (sent_signal_ == SIGKILL || !WIFSIGNALED(*wait_status_) || WTERMSIG(*wait_status_) != sent_signal_)
    return false;
  const std::vector<pid_t> group = own_group();
  return std::any_of(group.begin(), group.end(), [&](pid_t process) {
    return handles_signal(process, sent_signal_) && !is_data_loader(process);
  });
}

std::chrono::milliseconds Worker::until_sample() const {
  const auto wait = std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(next_sample_ - Clock::now()));
  if (held_signal_ == 0) return wait;
  const bool has_looked = next_word_ != Clock::time_point();
  return has_looked ? std::min(wait, 20ms) : 0ms;
}

std::optional<Usage> Worker::sample() {
  const auto start = Clock::now();
  if (start < next_sample_) return std::nullopt;
  const MemoryHeld held = gauge_.read(pid_, standby_.session());
  const Usage usage{held.total, held.largest, printed_, last_line_of(tail_)};
  if (cgroup_ && start - oom_counts_.back().first > kOomMemory / 4) {
    oom_counts_.emplace_back(start, cgroup_->oom_kills().value_or(0));
    if (start - oom_counts_[1].first > kOomMemory) oom_counts_.pop_front();
  }
  // A young worker is read more often, so that a short life also shows a trend.
  const auto interval = std::clamp<Clock::duration>((start - started_) / 30, 100ms, 1s);
  // Large trees take long to count; that never gets more than a twentieth of a core.
  next_sample_ =
      start + std::max<Clock::duration>(watch_memory_ ? 25ms : interval,
                                        std::min<Clock::duration>((Clock::now() - start) * 20, 2s));
  return usage;
}

std::optional<Exited> Worker::reap(std::string& lines) {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_) wait_status_ = status;
  }
  if (!wait_status_ || waits_for_wrapped_script()) return std::nullopt;
  const std::int64_t oom_kills = cgroup_ ? cgroup_->oom_kills().value_or(0) - oom_counts_.front().second : 0;
  standby_.listen();
  end_descendants(standby_.session());
  while (pass_output(0) > 0 || pass_output(1) > 0 || read_channel(lines)) {
  }
  for (Outlet& outlet : outlets_) outlet.finish();
  return Exited{shell_status(*wait_status_), ordered_, oom_kills,
                tail_.substr(tail_.size() - std::min(tail_.size(), kTailBytes)),
                seconds_since(last_traceback_)};
}

}  // namespace rebatch::agent
