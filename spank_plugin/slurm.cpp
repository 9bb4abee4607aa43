#include "spank_plugin/slurm.h"

#include <dlfcn.h>
#include <slurm/slurm.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "common/error.h"

namespace rebatch::plugin {
namespace {

template <typename T>
T spank_item_or(spank_t spank, spank_item_t item, T fallback) {
  T value{};
  return spank_get_item(spank, item, &value) == ESPANK_SUCCESS ? value : fallback;
}

template <typename T>
bool find_symbol(T& pointer, const char* name) {
  pointer = reinterpret_cast<T>(dlsym(RTLD_DEFAULT, name));
  return pointer != nullptr;
}

[[maybe_unused]] slurm_step_id_t step_id_of(JobId job, std::uint32_t step) {
  slurm_step_id_t id{};
  id.job_id = job;
  id.step_id = step;
  id.step_het_comp = NO_VAL;
  return id;
}

}  // namespace

void log_decision(const std::string& text) { slurm_info("rebatch: %s", text.c_str()); }

void log_error(const std::string& text) { slurm_error("rebatch: %s", text.c_str()); }

void print_line(const std::string& line) { write_all(STDERR_FILENO, line + '\n'); }

StepInfo StepInfo::of(spank_t spank) {
  const auto job_mebibytes = spank_item_or<std::uint64_t>(spank, S_JOB_ALLOC_MEM, 0);
  const auto step_mebibytes = spank_item_or<std::uint64_t>(spank, S_STEP_ALLOC_MEM, 0);
  return {spank_item_or<std::uint32_t>(spank, S_JOB_ID, 0),
          spank_item_or<std::uint32_t>(spank, S_JOB_STEPID, 0),
          spank_item_or<uid_t>(spank, S_JOB_UID, 0),
          spank_item_or<std::uint32_t>(spank, S_JOB_NNODES, 1),
          spank_item_or<std::uint32_t>(spank, S_JOB_LOCAL_TASK_COUNT, 1),
          static_cast<Bytes>((step_mebibytes > 0 ? step_mebibytes : job_mebibytes) * kMiB)};
}

bool StepInfo::is_batch() const { return step == SLURM_BATCH_SCRIPT; }

bool StepInfo::is_extern() const { return step == SLURM_EXTERN_CONT; }

bool StepInfo::has_whole_job() const { return is_batch() || step == SLURM_INTERACTIVE_STEP; }

std::string StepInfo::name() const {
  if (has_whole_job()) return fmt::format("{}.{}", job, is_batch() ? "batch" : "interactive");
  return fmt::format("{}.{}", job, step);
}

TaskInfo TaskInfo::of(spank_t spank) {
  return {spank_item_or<int>(spank, S_TASK_ID, 0), spank_item_or<std::uint32_t>(spank, S_TASK_GLOBAL_ID, 0),
          spank_item_or<pid_t>(spank, S_TASK_PID, 0), spank_item_or<int>(spank, S_TASK_EXIT_STATUS, 0)};
}

std::optional<std::string> job_variable(spank_t spank, const char* name) {
  std::array<char, 256> value{};
  const auto status = spank_getenv(spank, name, value.data(), value.size());
  if (status != ESPANK_SUCCESS && status != ESPANK_NOSPACE) return std::nullopt;
  return value.data();
}

Environment job_environment(spank_t spank) {
  Environment environment;
  for (char** entry = spank_item_or<char**>(spank, S_JOB_ENV, nullptr); entry && *entry; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    // Of two with one name, the first is the one that Slurm sets and getenv finds.
    if (equals != text.npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

void change_job_environment(spank_t spank, const Environment& from, const Environment& to) {
  for (const auto& [name, value] : from) {
    if (!to.contains(name)) spank_unsetenv(spank, name.c_str());
  }
  for (const auto& [name, value] : to) {
    if (from.contains(name) && from.at(name) == value) continue;
    if (spank_setenv(spank, name.c_str(), value.c_str(), 1) != ESPANK_SUCCESS)
      throw UserError("cannot set {}", name);
  }
}

std::string job_program(spank_t spank) {
  int count = 0;
  char** words = nullptr;
  return spank_get_item(spank, S_JOB_ARGV, &count, &words) == ESPANK_SUCCESS && count > 0 ? words[0] : "";
}

// A step's SLURM_JOB_PARTITION comes from srun, and so from the user.
std::string partition_of(JobId job) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
  const auto id = step_id_of(job, NO_VAL);
#else
  const auto id = job;
#endif
  job_info_msg_t* reply = nullptr;
  if (slurm_load_job(&reply, id, SHOW_ALL) == SLURM_SUCCESS) {
    const std::unique_ptr<job_info_msg_t, decltype(&slurm_free_job_info_msg)> owner(reply,
                                                                                    slurm_free_job_info_msg);
    for (const auto& record : std::span(reply->job_array, reply->record_count)) {  // an array has several
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
      const JobId found = record.step_id.job_id;
#else
      const JobId found = record.job_id;
#endif
      if (found == job && record.partition != nullptr) return record.partition;
    }
  }
  throw UserError("slurmctld did not say which partition job {} is in; try again", job);
}

void kill_step(const StepInfo& step) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
  auto id = step_id_of(step.job, step.step);
  slurm_kill_job_step(&id, SIGKILL, 0);
#elif SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0)
  slurm_kill_job_step(step.job, step.step, SIGKILL, 0);
#else
  slurm_kill_job_step(step.job, step.step, SIGKILL);
#endif
}

bool jobs_are_public() {
  slurm_conf_t* conf = nullptr;
  return find_symbol(conf, "slurm_conf") && (conf->private_data & PRIVATE_DATA_JOBS) == 0;
}

std::optional<CommandOptions> CommandOptions::find() {
  // Another program that loads SPANK plugins may mean something else by "opt".
  void* own = nullptr;
  const bool is_known_command =
      find_symbol(own, "sbopt") || find_symbol(own, "saopt") || find_symbol(own, "sropt");
  CommandOptions found;
  if (is_known_command && find_symbol(found.options_, "opt") &&
      find_symbol(found.is_set_, "slurm_option_isset") && find_symbol(found.get_, "slurm_option_get") &&
      find_symbol(found.set_, "slurm_option_set")) {
    return found;
  }
  return std::nullopt;
}

SlurmOptions CommandOptions::given() const {
  SlurmOptions given;
  for (const char* name : kSlurmOptions) {
    if (!is_set_(options_, name)) continue;
    const char* value = get_(options_, name);  // a few bytes, left for the command's exit to free
    given[name] = value == nullptr ? "" : value;
  }
  return given;
}

void CommandOptions::set(const std::string& name, const std::string& value) const {
  if (set_(options_, name.c_str(), value.c_str(), false) != SLURM_SUCCESS) {
    throw UserError("cannot ask Slurm for the GPUs; add --{}={}", name, value);
  }
}

}  // namespace rebatch::plugin
