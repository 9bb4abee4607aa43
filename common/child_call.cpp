#include "common/child_call.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>
#include <vector>

#include "common/environment.h"
#include "common/error.h"
#include "common/files.h"

namespace rebatch {
namespace {

// The last byte from the child. Its exit status is no use: the caller may have a reaper of its own.
constexpr char kChildAnswered = '\1';
constexpr char kChildThrew = '\2';

// A child that hangs must keep none of the caller's locks, sockets or output open.
void close_all_but(int kept) {
  std::vector<int> open_fds;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    open_fds.push_back(static_cast<int>(parse_integer(entry.path().filename().string()).value_or(kept)));
  }
  const int null = open("/dev/null", O_RDWR);
  for (const int fd : open_fds) {
    if (fd == kept || fd == null) continue;
    fd <= STDERR_FILENO ? dup2(null, fd) : close(fd);
  }
}

[[noreturn]] void answer_and_exit(const std::function<std::string()>& work, int pipe) noexcept {
  try {
    close_all_but(pipe);
    write_all(pipe, work() + kChildAnswered);
  } catch (const std::exception& error) {
    write_all(pipe, std::string(error.what()) + kChildThrew);
  }
  _exit(0);
}

std::optional<std::string> read_to_end(int fd, std::chrono::milliseconds timeout) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + timeout;
  std::string text;
  std::array<char, 16384> block;
  while (Clock::now() < deadline) {
    pollfd readable{fd, POLLIN, 0};
    if (poll(&readable, 1, 100) <= 0) continue;
    const ssize_t count = read(fd, block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) text.append(block.data(), count);
  }
  return std::nullopt;
}

// A process inside a hung driver outlives SIGKILL, so the wait is short.
void reap_briefly(pid_t child) {
  for (int tries = 0; tries < 2000 && waitpid(child, nullptr, WNOHANG) == 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace

std::optional<std::string> call_in_child(const std::function<std::string()>& work,
                                         std::chrono::milliseconds timeout) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  const Fd reader(ends[0]);
  Fd writer(ends[1]);
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot fork");
  if (child == 0) answer_and_exit(work, writer.get());
  writer.reset();

  auto answer = read_to_end(reader.get(), timeout);
  if (!answer) kill(child, SIGKILL);
  reap_briefly(child);
  if (!answer) return std::nullopt;
  const bool threw = answer->ends_with(kChildThrew);
  if (!threw && !answer->ends_with(kChildAnswered))
    throw std::runtime_error("the process that asked crashed");
  answer->pop_back();
  if (threw) throw std::runtime_error(*answer);
  return answer;
}

}  // namespace rebatch
