#include "launcher/agent/agent.h"

#include <fmt/ranges.h>
#include <netdb.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/job/protocol.h"
#include "common/words.h"
#include "launcher/agent/exact_text.h"
#include "launcher/agent/node.h"
#include "launcher/agent/stop_recorder.h"
#include "launcher/agent/worker.h"
#include "launcher/system/keep_alive.h"
#include "launcher/system/process_tree.h"

namespace rebatch::agent {
namespace {

// Slurm signals every process of a step. The worker gets its own, and the agent must outlive it.
Fd watch_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const sigset_t watched = watched_signals();
  sigprocmask(SIG_BLOCK, &watched, nullptr);
  return Fd(signalfd(-1, &watched, SFD_CLOEXEC));
}

Hello hello_of(std::int64_t rank) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const auto cgroup = MemoryCgroup::of();
  return {env_text(kSecretVariable).value_or(""),
          rank,
          host_name(),
          cores,
          cgroup ? cgroup->limit().value_or(0) : 0,
          env_integer("SLURM_CPUS_ON_NODE").value_or(0)};
}

void name_gpus_if_slurm_did_not() {
  const auto by_node = env_text(kGpusByNodeVariable);
  if (!by_node) return;
  unsetenv(kGpusByNodeVariable);
  const auto gpus =
      Json::parse(*by_node).value(env_text("SLURMD_NODENAME").value_or(""), std::vector<std::string>());
  const std::string list = fmt::to_string(fmt::join(gpus, ","));
  if (!gpus.empty()) setenv("CUDA_VISIBLE_DEVICES", list.c_str(), 0);
  for (const char* name :
       {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", kGpusVariable}) {
    const char* named = std::getenv(name);
    if (named != nullptr && split(named, ',').size() < gpus.size()) setenv(name, list.c_str(), 1);
  }
}

bool is_slurm_task() { return env_integer("SLURM_TASK_PID") == getpid(); }

class Agent {
 public:
  Agent(const std::string& host, const std::string& port, std::int64_t rank)
      : rank_(rank), coordinator_(dial(host, port)) {
    adopt_orphans();
    send(hello_of(rank));
  }
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent() {
    if (worker_) worker_->kill({SIGKILL});
    end_descendants();
  }

  // Returns false when the coordinator has gone.
  bool serve_once() {
    std::array<pollfd, 6> watched{{{coordinator_.get(), POLLIN, 0},
                                   {signals_.get(), POLLIN, 0},
                                   {standby_.descriptor(), POLLIN, 0},
                                   {-1},
                                   {-1},
                                   {-1}}};
    if (worker_) std::ranges::copy(worker_->descriptors(), &watched[3]);
    poll(watched.data(), watched.size(), worker_ ? static_cast<int>(worker_->until_sample().count()) : -1);
    if (watched[2].revents != 0) standby_.listen();
    if (worker_) {
      relay(worker_->pump(&watched[3]));
      if (const auto saving = worker_->retry_kill()) send(*saving);
      if (const auto usage = worker_->sample()) send(*usage);
    }
    if (watched[1].revents != 0) take_signal();
    return watched[0].revents == 0 || take_orders();
  }

  // With the coordinator gone a worker ends at once, unless that is how Slurm is ending the job. Then it gets
  // the job's grace to save in, and rank 0's agent records the stop.
  void stop_without_coordinator() {
    if (!is_slurm_task()) return;
    coordinator_.reset();
    serve_while([&] { return !terminated_; }, 1);
    if (!worker_ || !terminated_) return;
    if (rank_ == 0) stop_recorder_.emplace(start_);
    start_.stop_by == StopBy::kMessage ? stop_by_message() : stop_by_signal();
    if (stop_recorder_) stop_recorder_->await_hook();
  }

 private:
  // And while the worker lives.
  void serve_while(const std::function<bool()>& wanted, double seconds) {
    const auto start = std::chrono::steady_clock::now();
    while (worker_ && wanted() && seconds_since(start) < seconds) serve_once();
  }
  void serve_through_grace() {
    serve_while([] { return true; }, start_.grace);
  }

  void stop_by_signal() {
    if (!signalled_worker_) worker_->kill({SIGTERM, start_.grace});
    serve_through_grace();
    if (stop_recorder_) stop_recorder_->end();
  }

  // Only rank 0 saves.
  void stop_by_message() {
    worker_->tell(json_line(encode(protocol::Stop{true})));
    relay(std::exchange(recent_lines_, {}));
    if (stop_recorder_) {
      serve_while([&] { return !stop_recorder_->has_saved(); }, start_.grace);
      stop_recorder_->end();
    }
    if (start_.environment["LOCAL_RANK"] == "0") clear_node_after_stop(start_);
    // Under PMIx the first rank to go takes the step with it.
    if (!stop_recorder_ && env_text("PMIX_RANK")) serve_through_grace();
  }

  void relay(const std::string& lines) {
    if (stop_recorder_) return worker_->tell(stop_recorder_->take(lines));
    write_all(coordinator_.get(), lines);
    // What was last sent may have died with the coordinator.
    constexpr std::size_t kKept = 16 * kKiB;
    recent_lines_ += lines;
    if (coordinator_ && recent_lines_.size() > 2 * kKept) {
      recent_lines_.erase(0, recent_lines_.find('\n', recent_lines_.size() - kKept) + 1);
    }
  }

  template <typename Message>
  void send(const Message& message) {
    write_all(coordinator_.get(), json_line(encode(message)));
  }

  void take_signal() {
    signalfd_siginfo info{};
    if (read(signals_.get(), &info, sizeof info) <= 0) return;
    const bool ends_job = info.ssi_signo == SIGTERM && is_slurm_task();
    terminated_ = terminated_ || ends_job;
    if (info.ssi_signo != SIGCHLD) return send(Signalled{static_cast<int>(info.ssi_signo), ends_job});
    std::string lines;
    if (const auto exited = worker_ ? worker_->reap(lines) : std::nullopt) {
      relay(lines);
      send(*exited);
      worker_.reset();
    }
  }

  bool take_orders() {
    std::array<char, 16384> block;
    const ssize_t count = read(coordinator_.get(), block.data(), block.size());
    if (count <= 0) return false;
    orders_.append(block.data(), count);
    for (std::size_t end = 0; (end = orders_.find('\n')) != std::string::npos; orders_.erase(0, end + 1)) {
      obey(orders_.substr(0, end + 1));
    }
    return true;
  }

  void obey(const std::string& line) {
    const Json order = Json::parse(line);
    if (decode<Start>(order)) {
      try {
        start_ = narrow_bytes(order).get<Start>();
        recent_lines_.clear();
        signalled_worker_ = false;
        worker_.emplace(start_, standby_);
      } catch (const std::exception& error) {
        send(Exited{127, false, 0, error.what()});
      }
    } else if (decode<FindPort>(order)) {
      send(find_port());
    } else if (const auto request = decode<SurveyGpus>(order)) {
      send(survey_visible_gpus(*request));
    } else if (const auto discard = decode<Discard>(order)) {
      discard_snapshots(*discard);
    } else if (worker_) {
      const auto kill = decode<Kill>(order);
      signalled_worker_ = signalled_worker_ || kill;
      kill ? worker_->kill(*kill) : worker_->tell(line);
    }
  }

  std::int64_t rank_;
  Fd signals_ = watch_signals();
  Fd coordinator_;
  std::string orders_;
  warm::Standby standby_;
  std::optional<Worker> worker_;
  Start start_;

  bool terminated_ = false;
  bool signalled_worker_ = false;
  std::string recent_lines_;
  std::optional<StopRecorder> stop_recorder_;
};

}  // namespace

Fd dial(const std::string& host, const std::string& port) {
  const addrinfo stream{.ai_socktype = SOCK_STREAM};
  addrinfo* addresses = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &stream, &addresses)) {
    throw UserError("{} cannot find the coordinator's host {}: {}", host_name(), host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(addresses, freeaddrinfo);
  for (const addrinfo* address = addresses; address != nullptr; address = address->ai_next) {
    Fd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!socket || connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0) continue;
    tune_control_socket(socket.get());
    return socket;
  }
  throw_errno("{} cannot reach the coordinator at {}:{}", host_name(), host, port);
}

sigset_t watched_signals() {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    sigaddset(&watched, signal);
  return watched;
}

void serve(const std::string& host, const std::string& port, std::int64_t rank) {
  name_gpus_if_slurm_did_not();
  Agent agent(host, port, rank);
  while (agent.serve_once()) {
  }
  agent.stop_without_coordinator();
}

}  // namespace rebatch::agent
