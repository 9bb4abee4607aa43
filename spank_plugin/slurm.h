#pragma once

extern "C" {
#include <slurm/spank.h>
}

#include <optional>
#include <string>

#include "common/reservations.h"
#include "spank_plugin/grant.h"
#include "spank_plugin/submission.h"

// Every call into Slurm but the registering of options, with the differences between its versions.
namespace rebatch::plugin {

// Set by srun for a step that picks its own part of the job's GPUs. Slurm passes on names that begin with
// SLURM_ even under --export=NONE.
inline constexpr const char* kPartialStepVariable = "SLURM_REBATCH_PARTIAL_STEP";

// To slurmd's log alone.
void log_decision(const std::string& text);
// To the user, and on a node to slurmd's log too.
void log_error(const std::string& text);
// To the step's standard error, as it is.
void print_line(const std::string& line);

// The step that slurmstepd is starting.
struct StepInfo {
  JobId job = 0;
  std::uint32_t step = 0;
  std::uint32_t uid = 0;
  std::uint32_t nodes = 1;
  std::uint32_t tasks = 1;  // on this node
  Bytes host_limit = 0;

  static StepInfo of(spank_t spank);

  bool is_batch() const;
  bool is_extern() const;
  bool has_whole_job() const;
  std::string name() const;  // "12.batch"
};

// The task that a callback is about.
struct TaskInfo {
  int local_id = 0;
  std::uint32_t global_id = 0;
  pid_t pid = 0;
  int wait_status = 0;  // once it has ended

  static TaskInfo of(spank_t spank);
};

std::optional<std::string> job_variable(spank_t spank, const char* name);
Environment job_environment(spank_t spank);
void change_job_environment(spank_t spank, const Environment& from, const Environment& to);
std::string job_program(spank_t spank);

// These two ask the controller.
std::string partition_of(JobId job);
void kill_step(const StepInfo& step);

// In slurmd only, as slurmstepd is not told.
bool jobs_are_public();

// The options of the running sbatch, salloc or srun. SPANK offers no way to them, so this takes the one that
// Slurm gives its cli_filter plugins.
class CommandOptions {
 public:
  // Nothing if this Slurm does not export it.
  static std::optional<CommandOptions> find();

  SlurmOptions given() const;
  void set(const std::string& name, const std::string& value) const;

 private:
  void* options_ = nullptr;
  bool (*is_set_)(void*, const char*) = nullptr;
  char* (*get_)(void*, const char*) = nullptr;
  int (*set_)(void*, const char*, const char*, bool) = nullptr;
};

}  // namespace rebatch::plugin
