#include "spank_plugin/step.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/child_call.h"
#include "common/error.h"
#include "spank_plugin/evidence.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {
namespace {

// Before Slurm 23.11, a batch step under --export=NONE has its options only in the copy meant for srun.
Options recover_options(spank_t spank) {
  return {job_variable(spank, "SLURM_SPANK__SLURM_SPANK_OPTION_rebatch_rebatch_gpus"),
          job_variable(spank, "SLURM_SPANK__SLURM_SPANK_OPTION_rebatch_rebatch_gpu_mem")};
}

std::shared_ptr<std::atomic<bool>> make_shared_flag() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw_errno("cannot map a page");
  return {new (page) std::atomic<bool>(false), [](void* mapped) { munmap(mapped, 1); }};
}

std::string describe_allotment(const Allotment& allotment) {
  if (allotment.admission.gpus.empty()) return "has no GPU";
  if (!allotment.admission.has_driver)
    return "has no NVIDIA driver, so it gets its limits and no reservation";
  return fmt::format("has {} of {}", format_size(allotment.gpu_limit()), fmt::join(allotment.uuids(), ","));
}

bool was_asked_to_stop(int wait_status) {
  return WIFSIGNALED(wait_status) && (WTERMSIG(wait_status) == SIGTERM || WTERMSIG(wait_status) == SIGINT);
}

}  // namespace

Step::Step(spank_t spank, Options options, std::span<const std::string> settings)
    : verdict_{.step = StepInfo::of(spank)} {
  if (!options.any() && verdict_.step.is_batch()) options = recover_options(spank);
  active_ = options.any() && !verdict_.step.is_extern();
  verdict_.for_launcher = job_variable(spank, kLauncherVariable) == "1";
  try {
    verdict_.settings = Settings::parse(settings);
    open_ledger();
    // All steps of a job see its GPUs, even one that lost the options with its environment.
    active_ = active_ || (!verdict_.step.is_extern() && ledger_->has(verdict_.step.job));
    if (active_) decide(spank, options);
  } catch (const std::exception& error) {
    if (active_) refuse(error);
  }
  if (verdict_.settings.observe) active_ = false;
}

// Every step keeps its job alive, as a later one may reserve. The extern step spans the gaps between them.
void Step::open_ledger() {
  ledger_.emplace(verdict_.settings.state);
  const JobId job = verdict_.step.job;
  // A requeued job must not revive the entry of its earlier life.
  if (ledger_->has(job) && ledger_->folder().has_ended(job)) sweep();
  alive_ = ledger_->keep_alive(job);
}

void Step::decide(spank_t spank, const Options& options) {
  const StepInfo& step = verdict_.step;
  job_cgroup_ = JobCgroup::of(step.job, MemoryCgroup::of());
  verdict_.settings.driver.cgroup = job_cgroup_.outside;
  const Environment environment = job_environment(spank);
  const Applicant applicant{
      .job = step.job,
      .uid = step.uid,
      .cgroup = job_cgroup_.mark,
      .request = Request::parse(options),
      .grant = Grant::read(environment, step.has_whole_job()),
      .partial = !options.any() || (!step.has_whole_job() && environment.contains(kPartialStepVariable)),
      .partition = [&] { return partition_of(step.job); }};
  verdict_.allotment = {admit(applicant, verdict_.settings, *ledger_),
                        static_cast<int>(applicant.grant.devices.size()), step.has_whole_job(),
                        static_cast<int>(step.tasks), step.host_limit};
  const auto& gpus = verdict_.allotment.admission.gpus;
  if (!gpus.empty() && std::all_of(gpus.begin(), gpus.end(), std::mem_fn(&ReservedGpu::takes_limits))) {
    verdict_.driver_enforces = make_shared_flag();
  }
  log(describe_allotment(verdict_.allotment));
}

void Step::refuse(const std::exception& error) {
  const bool busy = dynamic_cast<const Busy*>(&error) != nullptr;
  verdict_.refusal = {.kind = busy ? PluginReport::Kind::kBusy : PluginReport::Kind::kRefused,
                      .text = error.what()};
  log(fmt::format("is refused: {}", error.what()));
}

void Step::log(std::string_view text) const {
  log_decision(fmt::format("{}step {} of user {} {}", verdict_.settings.observe ? "observing only: " : "",
                           verdict_.step.name(), verdict_.step.uid, text));
}

// The extern step sweeps in a child, because Slurm 24.11 takes on the user's id in another thread while that
// step exits. The others are spared the fork, which would be most of what the plugin costs a bystander.
void Step::sweep() const {
  if (ledger_->folder().jobs().empty()) return;
  const auto sweep_here = [&] { return fmt::format("{}", fmt::join(ledger_->sweep(), ",")); };
  const auto sweep_as_root = [&] {
    if (seteuid(getuid()) != 0) throw_errno("cannot sweep the ledger");
    return sweep_here();
  };
  const std::string ended = verdict_.step.is_extern()
                                ? call_in_child(sweep_as_root, 2 * Ledger::kLockTimeout).value_or("")
                                : sweep_here();
  for (const auto& job : split(ended)) log_decision(fmt::format("job {} has ended; its GPUs are free", job));
}

// The task is in its cgroups by now, and waits to be let go until all are.
void Step::task_forked(const TaskInfo& task) {
  if (verdict_.refusal) return;
  task_cgroups_.resize(verdict_.step.tasks);
  task_cgroups_.at(task.local_id) = MemoryCgroup::of(std::to_string(task.pid));
  if (verdict_.driver_enforces && task.local_id + 1 == std::ssize(task_cgroups_)) set_driver_limits();
}

void Step::set_driver_limits() const {
  std::vector<fs::path> leaves;
  for (const auto& cgroup : task_cgroups_) {
    if (!job_cgroup_.can_take_driver_limit(cgroup)) return;
    leaves.push_back(cgroup->folder());
  }
  try {
    limit_gpu_memory(verdict_.settings.driver, verdict_.allotment.uuids(), leaves,
                     verdict_.allotment.gpu_limit());
    *verdict_.driver_enforces = true;
    log("has its limit enforced by the driver");
  } catch (const std::exception& error) {
    log(fmt::format("has a cooperative limit only, as {}", error.what()));
  }
}

void Step::task_ended(const TaskInfo& task) {
  if (verdict_.refusal) return;
  const bool failed = task.wait_status != 0 && !was_asked_to_stop(task.wait_status);
  // An agent that ends well has told the launcher all itself.
  if (verdict_.for_launcher && !failed) return;
  const auto& cgroup = task_cgroups_.at(task.local_id);
  const std::int64_t oom_kills = cgroup ? cgroup->oom_kills().value_or(0) : 0;
  if (oom_kills > 0 && !std::exchange(told_host_oom_, true)) {
    const PluginReport report =
        host_oom_report(static_cast<int>(task.global_id), oom_kills, verdict_.step.host_limit);
    log(fmt::format("says that {}", report.text));
    verdict_.tell(report, "; raise --mem or lower the batch size, or let `rebatch run` find one that fits");
  }
  const bool explained = told_host_oom_ && !verdict_.for_launcher;
  if (failed && !explained && !std::exchange(told_gpu_use_, true)) tell_gpu_use();
}

void Step::tell_gpu_use() const {
  const Allotment& allotment = verdict_.allotment;
  if (allotment.admission.gpus.empty() || !allotment.admission.has_driver) return;
  const auto gpus = survey_gpus(verdict_.settings.driver).value_or(std::vector<Gpu>{});
  const auto [report, crowded] = gpu_evidence(
      verdict_.step.job, allotment, gpus, ledger_->folder().read_all().reservations, ledger_->is_public());
  if (crowded) log(fmt::format("failed, and {}", report.text));
  if (crowded || (verdict_.for_launcher && !verdict_.step.is_batch())) {
    verdict_.tell(report, "; if it ran out of GPU memory, run it again and tell your administrator");
  }
}

// Any step's end also clears up after jobs whose slurmstepd was killed.
void Step::finish() {
  alive_.reset();
  if (ledger_) sweep();
}

void prepare_node(std::span<const std::string> settings) {
  Ledger(Settings::parse(settings).state).set_public(jobs_are_public());
}

}  // namespace rebatch::plugin
