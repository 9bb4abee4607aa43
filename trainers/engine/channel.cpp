#include "trainers/engine/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "common/cause.h"
#include "common/environment.h"
#include "common/error.h"

namespace rebatch {

Channel::Channel() : socket_(static_cast<int>(env_integer(protocol::kChannelVariable).value_or(-1))) {
  if (socket_) fcntl(socket_.get(), F_SETFD, FD_CLOEXEC);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGUSR2}) sigaddset(&handled, signal);
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  const int signals = signalfd(-1, &handled, SFD_CLOEXEC);
  if (signals < 0) throw_errno("cannot watch signals");
  std::thread([this, signals] { listen(signals); }).detach();
}

void Channel::listen(int signals) {
  std::string pending;
  std::array<char, 16384> block;
  for (;;) {
    std::array<pollfd, 2> watched{{{signals, POLLIN, 0}, {socket_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), 1000);
    if (signalfd_siginfo info{}; watched[0].revents != 0 && read(signals, &info, sizeof info) > 0) {
      on_signal(static_cast<int>(info.ssi_signo));
    }
    if (watched[1].revents != 0) {
      const ssize_t count = read(socket_.get(), block.data(), block.size());
      // With the coordinator gone another may own the run folder, so nothing more is written.
      if (count <= 0) _exit(1);
      pending.append(block.data(), count);
      for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos; pending.erase(0, end + 1)) {
        on_message(Json::parse(pending.substr(0, end)));
      }
    }
    pulse();
  }
}

void Channel::on_message(Json message) {
  if (const auto stop = decode<protocol::Stop>(message)) {
    stop_after_step_ = true;
    if (stop->at_once) stop_at_once(0);
    return;
  }
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back(std::move(message));
  arrived_.notify_all();
}

void Channel::on_signal(int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    // Under a launcher the warning is the coordinator's to act on.
    if (!launched()) stop_after_step_ = true;
    return;
  }
  if (launched()) {
    send(protocol::Failure{std::string(cause_name(Cause::kKilled)), signal == SIGTERM ? "SIGTERM" : "SIGINT",
                           false});
  }
  stop_at_once(128 + signal);
}

// On a thread of its own: the save needs the listener for its confirmation.
void Channel::stop_at_once(int exit_status) {
  if (!leads_) return;
  std::thread([this, exit_status] {
    end(false);
    if (!launched()) _exit(exit_status);
  }).detach();
}

void Channel::set_last_save(std::function<std::int64_t()> save) {
  const std::lock_guard lock(end_mutex_);
  last_save_ = std::move(save);
}

void Channel::end(bool finished) {
  const std::lock_guard lock(end_mutex_);
  if (!leads_ || std::exchange(ended_, true)) return;
  send(protocol::Ended{finished, last_save_ ? last_save_() : 0});
}

void Channel::linger() {
  for (;;) pause();
}

void Channel::note(const std::string& text) {
  if (launched()) return send(protocol::Note{text});
  write_all(STDERR_FILENO, text + "\n");
}

void Channel::confirm(std::int64_t step) {
  if (!launched()) return;
  send(protocol::Confirm{step});
  receive<protocol::Confirm>();
}

void Channel::enter(const char* phase) {
  phase_ = phase;
  worked();
  pulse();
}

void Channel::set_device_waits(std::function<bool()> waits) {
  const std::lock_guard lock(pulse_mutex_);
  device_waits_ = std::move(waits);
}

void Channel::pulse() {
  const std::lock_guard lock(pulse_mutex_);
  if (launched()) send(protocol::Pulse{phase_.load(), work_, waiting_ || (device_waits_ && device_waits_())});
}

void Channel::write(const Json& message) {
  const std::lock_guard lock(write_mutex_);
  write_all(launched() ? socket_.get() : STDOUT_FILENO, json_line(message));
}

Json Channel::take(const char* type) {
  std::unique_lock lock(inbox_mutex_);
  auto found = inbox_.end();
  arrived_.wait(lock, [&] {
    found =
        std::find_if(inbox_.begin(), inbox_.end(), [&](const Json& json) { return json.at("type") == type; });
    return found != inbox_.end();
  });
  Json message = std::move(*found);
  inbox_.erase(found);
  return message;
}

}  // namespace rebatch
