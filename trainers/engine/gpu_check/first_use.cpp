#include "trainers/engine/gpu_check/first_use.h"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <torch/version.h>

#include "common/clock.h"
#include "common/environment.h"
#include "trainers/engine/fault.h"

namespace rebatch {
namespace {

// Ranks exchange numbers as doubles.
constexpr std::int64_t kNoSubject = std::int64_t{1} << 52;

// Stands for all that decides which kernels run. The program's file is part of that, since a model's code may
// change.
std::int64_t subject_of(const TrainingJob& job, const Data& data, const Device& gpu) {
  std::error_code unknown;
  std::string all = fmt::format("{} {} {} {}", gpu.name(), TORCH_VERSION, at::Context::versionCUDART(),
                                fs::last_write_time("/proc/self/exe", unknown).time_since_epoch().count());
  const Json identity = job.identity(data);
  for (const auto& item : identity.items()) {
    if (item.key() == "train.model" || item.key().starts_with("model.") || item.key().starts_with("loss."))
      all += fmt::format(" {}={}", item.key(), item.value().dump());
  }
  return static_cast<std::int64_t>(std::hash<std::string>()(all) % kNoSubject);
}

// What has passed is remembered in the user's cache, or in the run folder if that cannot be written.
class CheckRecord {
 public:
  CheckRecord(const fs::path& run, std::int64_t subject)
      : name_(fmt::format("{:013x}", subject)),
        places_{cache_folder() / "gpu-checks" / name_, run / ("gpu-check-" + name_)},
        begun_(run / fmt::format("gpu-check-{}.begun", name_)) {}

  bool has_passed() const {
    return std::any_of(places_.begin(), places_.end(),
                       [](const fs::path& place) { return read_file(place).has_value(); });
  }
  void pass(const std::string& text) const {
    if (!write(places_[0], text)) write(places_[1], text);
  }

  void begin() const { write(begun_, ""); }
  // Returns whether a check had begun.
  bool end() const {
    std::error_code absent;
    return fs::remove(begun_, absent);
  }

 private:
  static bool write(const fs::path& path, const std::string& text) {
    try {
      fs::create_directories(path.parent_path());
      replace_file(path, text + "\n", Sync::kNo);
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  std::string name_;
  std::array<fs::path, 2> places_;
  fs::path begun_;
};

// Of the ranks that give the same subject, true for the first.
bool is_first_with(std::int64_t subject, Team& team) {
  const Placement& placement = team.placement();
  bool first = false;
  for (std::int64_t least = 0; (least = team.min(subject)) != kNoSubject;) {
    const bool own = subject == least;
    if (team.min(own ? placement.rank : placement.world) == placement.rank) first = true;
    if (own) subject = kNoSubject;
  }
  return first;
}

}  // namespace

void check_gpu_at_first_use(const TrainingJob& job, const Data& data, Model& model, TrainingState& state,
                            Device& gpu, Team& team, Channel& channel) {
  if (!job.check_gpu || gpu.id().is_cpu()) return;
  const std::int64_t subject = subject_of(job, data, gpu);
  const CheckRecord record(job.job.dir, subject);
  if (!is_first_with(record.has_passed() ? kNoSubject : subject, team)) return;
  // The check may be what killed the last attempt, and must not cost the run.
  if (record.end())
    return channel.note("the last attempt ended while it checked the GPU, so this one goes on unchecked");

  record.begin();
  // A stop that was asked for, as by Ctrl-C, is no reason to leave the next start unchecked.
  channel.set_last_save([&] {
    record.end();
    return 0;
  });
  const auto survived = c10::make_scope_exit([&] {
    channel.set_last_save(nullptr);
    record.end();
  });
  const auto start = std::chrono::steady_clock::now();
  const std::unique_ptr<Device> cpu =
      cpu_hardware().open({.placement = team.placement(), .guard = true, .host_memory = job.job.host_memory});
  const auto [outcome, text] = compare_with_cpu(
      {job, *data.training, job.sampler(data), model, state, gpu, *cpu}, [&] { channel.worked(); });
  if (outcome == Comparison::Outcome::kDiffers) {
    throw Fault(
        Cause::kProgramError,
        fmt::format(
            "{}. A kernel of torch {} or the GPU of rank {} computes wrongly, or the model does something "
            "else on a GPU. Try another torch or GPU; train.check_gpu = false trains regardless",
            text, TORCH_VERSION, team.placement().rank),
        true);
  }
  if (outcome == Comparison::Outcome::kNotMade) return channel.note(text + "; training goes on unchecked");
  record.pass(text);
  channel.note(fmt::format("{} (checked once, in {:.1f} s)", text, seconds_since(start)));
}

}  // namespace rebatch
