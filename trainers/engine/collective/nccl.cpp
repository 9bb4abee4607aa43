#include "trainers/engine/collective/nccl.h"

#include <fmt/ranges.h>
#include <nccl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "common/environment.h"
#include "common/error.h"
#include "common/files.h"
#include "common/words.h"
#include "trainers/engine/fault.h"
#include "trainers/engine/stream_mark.h"

namespace rebatch {
namespace {

// Only its log tells which transport NCCL chose. A user's own log settings are left alone.
Fd capture_nccl_log() {
  if (env_text("NCCL_DEBUG") || env_text("NCCL_DEBUG_FILE")) return {};
  Fd log(memfd_create("nccl-log", MFD_CLOEXEC));
  if (!log) return {};
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT,P2P,SHM,NET", 1);
  setenv("NCCL_DEBUG_FILE", fmt::format("/proc/self/fd/{}", log.get()).c_str(), 1);
  return log;
}

// From lines such as "Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0/GDRDMA".
std::set<std::string> transports_in(std::string_view log) {
  std::set<std::string> names;
  for (const char* name : {"P2P", "SHM", "COLLNET"}) {
    if (log.find(std::string(" via ") + name) != std::string_view::npos) names.insert(name);
  }
  // A network plugin chooses its own name.
  constexpr std::string_view kVia = " via NET/";
  for (std::size_t at = 0; (at = log.find(kVia, at)) != std::string_view::npos;) {
    at += kVia.size();
    names.insert("NET/" + std::string(log.substr(at, log.find_first_of("/\n", at) - at)));
  }
  return names;
}

// The end of the log's warnings, or of all its lines if it has none.
std::string telling_lines(const std::string& log) {
  constexpr std::ptrdiff_t kMostLines = 8;
  const bool warns = log.find("NCCL WARN") != std::string::npos;
  std::vector<std::string> lines = split(log, '\n');
  std::erase_if(lines, [&](const std::string& line) {
    return line.empty() || (warns && line.find("NCCL WARN") == std::string::npos);
  });
  if (lines.empty()) return "";
  return fmt::format("\nFrom NCCL's log (NCCL_DEBUG=INFO prints all of it):\n{}",
                     fmt::join(lines.end() - std::min(std::ssize(lines), kMostLines), lines.end(), "\n"));
}

Cause cause_of(ncclResult_t result, const std::string& text) {
  for (const char* words : {"out of memory", "CUDA calloc", "CUDA malloc"}) {
    if (text.find(words) != std::string::npos) return Cause::kDeviceOom;
  }
  if (text.find("shared memory") != std::string::npos) return Cause::kShmFull;
  return result == ncclRemoteError || result == ncclSystemError ? Cause::kPeerFailure : Cause::kProgramError;
}

void check_nccl_version(int version) {
  // The configuration struct carries its own version, which a library older than 2.14 cannot read.
  if (version / 10000 != NCCL_MAJOR || version < NCCL_VERSION(2, 14, 0)) {
    throw UserError("NCCL {} was loaded, but the trainer was built for {}; take it off LD_LIBRARY_PATH",
                    version, NCCL_VERSION_CODE);
  }
}

class NcclCollective : public Collective {
 public:
  NcclCollective(const Placement& placement, const ShareBytes& share, c10::DeviceIndex gpu,
                 std::chrono::seconds patience)
      : stream_(c10::cuda::getDefaultCUDAStream(gpu)),
        last_call_(gpu),
        patience_(patience),
        log_(capture_nccl_log()) {
    check(ncclGetVersion(&version_));
    check_nccl_version(version_);

    ncclUniqueId id{};
    if (placement.rank == 0) check(ncclGetUniqueId(&id));
    std::vector<std::uint8_t> bytes(std::begin(id.internal), std::end(id.internal));
    share(bytes);
    std::memcpy(id.internal, bytes.data(), sizeof id.internal);

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check(ncclCommInitRankConfig(&communicator_, placement.world, id, placement.rank, &config));
    poll_until([] { return true; });
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  NcclCollective(const NcclCollective&) = delete;
  NcclCollective& operator=(const NcclCollective&) = delete;

  ~NcclCollective() override {
    watcher_ = {};
    abort();
  }

  void sum(float* values, std::int64_t count) override {
    enqueue(
        [&] { return ncclAllReduce(values, values, count, ncclFloat32, ncclSum, communicator_, stream_); });
  }

  void reduce(double* values, std::int64_t count, Reduction reduction) override {
    const ncclRedOp_t operation = reduction == Reduction::kSum ? ncclSum : ncclMin;
    enqueue(
        [&] { return ncclAllReduce(values, values, count, ncclFloat64, operation, communicator_, stream_); });
  }

  void broadcast(float* values, std::int64_t count, int root) override {
    enqueue([&] { return ncclBroadcast(values, values, count, ncclFloat32, root, communicator_, stream_); });
  }

  void wait() override {
    const std::lock_guard lock(mutex_);
    if (fault_) throw *fault_;
    poll_until([&] { return stream_.query(); });
    unwaited_since_.reset();
    under_way_ = false;
  }

  bool is_under_way() const override { return under_way_; }

  std::string transport() const override {
    const auto names = transports_in(log());
    return fmt::format("NCCL {}.{}.{} {}", version_ / 10000, version_ / 100 % 100, version_ % 100,
                       names.empty() ? "(NCCL_DEBUG=INFO shows its transport)"
                                     : fmt::format("over {}", fmt::join(names, " and ")));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string log() const { return read_file(fmt::format("/proc/self/fd/{}", log_.get())).value_or(""); }

  void abort() {
    if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
  }

  // Aborting frees the stream of a kernel that waits for a dead peer.
  [[noreturn]] void fail(Cause cause, const std::string& text) {
    fault_.emplace(cause, text + telling_lines(log()));
    abort();
    throw *fault_;
  }

  void check(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string text =
        fmt::format("NCCL: {}: {}", ncclGetErrorString(result), ncclGetLastError(communicator_));
    fail(cause_of(result, text), text);
  }

  // Returns whether NCCL has put all its work on the stream.
  bool poll(Clock::time_point start) {
    ncclResult_t result = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &result));
    check(result);
    if (Clock::now() - start > patience_) {
      fail(Cause::kPeerFailure,
           fmt::format("NCCL: the other ranks did not answer for {} s", patience_.count()));
    }
    return result == ncclSuccess;
  }

  void poll_until(const std::function<bool()>& done) {
    using namespace std::chrono_literals;
    for (const auto start = Clock::now(); !(poll(start) && done());) {
      if (Clock::now() - start > 1ms) std::this_thread::sleep_for(50us);
    }
  }

  // Nothing else may go on the stream until NCCL has put the work there.
  void enqueue(const std::function<ncclResult_t()>& call) {
    const std::lock_guard lock(mutex_);
    if (fault_) throw *fault_;
    check(call());
    poll_until([] { return true; });
    last_call_.move_to_end();
    if (!unwaited_since_) unwaited_since_ = Clock::now();
  }

  // On its way to wait() the step's thread can block in any CUDA call, behind a collective that will never
  // end. This thread then sees NCCL's error, and sets it free.
  void watch(const std::stop_token& stop) {
    using namespace std::chrono_literals;
    constexpr auto kPeriod = 250ms;
    try {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(kPeriod)) {
        const std::lock_guard lock(mutex_);
        if (fault_) return;
        if (!unwaited_since_ || Clock::now() - *unwaited_since_ < kPeriod) continue;
        under_way_ = last_call_.is_ahead();
        if (under_way_) poll(*unwaited_since_);
      }
    } catch (const Fault&) {
      // The next call throws it.
    }
  }

  c10::cuda::CUDAStream stream_;
  StreamMark last_call_;
  std::chrono::seconds patience_;
  Fd log_;
  int version_ = 0;
  std::atomic<bool> under_way_ = false;

  std::mutex mutex_;  // NCCL takes one thread at a time
  ncclComm_t communicator_ = nullptr;
  std::optional<Clock::time_point> unwaited_since_;
  std::optional<Fault> fault_;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Collective> nccl_collective(const Placement& placement, const ShareBytes& share,
                                            c10::DeviceIndex gpu, std::chrono::seconds patience) {
  return std::make_unique<NcclCollective>(placement, share, gpu, patience);
}

}  // namespace rebatch
