#include "launcher/agent/standby.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <sstream>

#include "common/environment.h"
#include "common/error.h"
#include "launcher/system/process_tree.h"

namespace rebatch::warm {
namespace {

constexpr char kArchive[] =
#include "python_archive.inc"
    ;

constexpr int kAnswerMilliseconds = 10'000;

std::optional<std::string> variable_of(const Command& command, const char* name) {
  const auto set = command.set.find(name);
  return set == command.set.end() ? env_text(name) : set->second;
}

// Neither the interpreter nor native libraries read these as they load.
bool may_vary(std::string_view name) {
  return name.starts_with("MASTER_") || name.starts_with("REBATCH_") || name.starts_with("TORCHELASTIC_");
}

bool send_with_descriptors(int socket, std::string packet, const std::array<int, 2>& descriptors) {
  iovec data{packet.data(), packet.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof descriptors);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

}  // namespace

pid_t Standby::start(const Command& command, SpawnOptions options) {
  listen();
  const auto python = options.channel < 0 ? parse_python_command(command.argv) : std::nullopt;
  if (python && session_ != 0 && serves(command, *python)) {
    if (const auto worker = fork_worker(command, *python, options)) return *worker;
  }
  dismiss();
  socket_.reset();
  const bool wanted = python && most_libraries_ > 0 && env_text("REBATCH_WARM") != "0";
  return wanted ? start_afresh(command, options) : spawn(command, options);
}

bool Standby::serves(const Command& command, const PythonCommand& python) const {
  const auto is_like = [](const auto& now, const auto& then) {
    return now.first == then.first && (now.second == then.second || may_vary(now.first));
  };
  return python.head == parse_python_command(first_.argv)->head &&
         std::equal(command.set.begin(), command.set.end(), first_.set.begin(), first_.set.end(), is_like);
}

std::optional<pid_t> Standby::fork_worker(const Command& command, const PythonCommand& python,
                                          const SpawnOptions& options) {
  std::string packet = std::to_string(python.arguments.size());
  for (const std::string& argument : python.arguments) packet.append(1, '\0').append(argument);
  for (const auto& [name, value] : command.set) packet.append(1, '\0').append(name).append("=").append(value);
  answer_.reset();
  if (!send_with_descriptors(socket_.get(), packet, {options.output, options.error})) return std::nullopt;
  for (pollfd readable{socket_.get(), POLLIN, 0};
       socket_ && !answer_ && poll(&readable, 1, kAnswerMilliseconds) > 0;) {
    listen();
  }
  return answer_ == 0 ? std::nullopt : answer_;
}

pid_t Standby::start_afresh(Command command, SpawnOptions options) {
  if (!archive_) {
    archive_.reset(memfd_create("warm.zip", MFD_CLOEXEC));
    if (!write_all(archive_.get(), {kArchive, sizeof kArchive - 1})) throw_errno("cannot prepare Python");
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  socket_.reset(ends[0]);
  const Fd workers_end(ends[1]);
  options.channel = workers_end.get();

  first_ = command;
  const auto path = variable_of(command, "PYTHONPATH");
  command.set["PYTHONPATH"] =
      fmt::format("/proc/{}/fd/{}{}", getpid(), archive_.get(), path ? ":" + *path : "");
  command.set["REBATCH_HOOK"] = fmt::format("{} {}", getpid(), most_libraries_);
  return spawn(command, options);
}

void Standby::listen() {
  while (socket_) {
    std::array<char, 64> packet{};
    const ssize_t size = recv(socket_.get(), packet.data(), packet.size() - 1, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) {
      dismiss();
      return socket_.reset();
    }
    std::string word;
    int number = 0;
    std::istringstream(packet.data()) >> word >> number;
    if (word == "standby") {
      session_ = number;
    } else if (word == "limit") {
      most_libraries_ = number;
      dismiss();
    } else if (word == "worker" || word == "stale") {
      answer_ = number;
    }
  }
}

void Standby::dismiss() {
  const pid_t session = std::exchange(session_, 0);
  if (session == 0) return;
  // Once its processes are gone, the number may be a stranger's.
  const std::vector<pid_t> below = descendants();
  if (std::any_of(below.begin(), below.end(), [&](pid_t process) { return getsid(process) == session; }))
    kill(-session, SIGKILL);
}

}  // namespace rebatch::warm
