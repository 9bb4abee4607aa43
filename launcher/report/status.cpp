#include "launcher/report/status.h"

#include <sys/stat.h>

#include "common/error.h"
#include "common/job/lease.h"
#include "launcher/run_folder/submission.h"

namespace rebatch {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json number_or_null(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json size_or_null(Bytes size) { return size > 0 ? Json(size) : Json(); }

// All zero if the file is missing.
struct stat stat_of(const fs::path& path) {
  struct stat file {};
  std::ignore = stat(path.c_str(), &file);
  return file;
}

// Slurm uses an id again, and so does another cluster.
std::optional<QueuedJob> find_own_job(SlurmQueue& queue, const std::string& id, const fs::path& named_in) {
  const auto job = id.empty() ? std::nullopt : queue.find(id);
  return job && job->user == std::to_string(stat_of(named_in).st_uid) ? job : std::nullopt;
}

// A job that was submitted for the folder, and has not launched the run.
void look_for_new_job(RunStatus& status, const std::string& submitted, SlurmQueue& queue) {
  const fs::path file = submission_file(status.folder);
  std::error_code missing;
  const bool is_newer =
      fs::last_write_time(file, missing) >= fs::last_write_time(events_file(status.folder), missing);
  const bool never_ran = status.history.run_id.empty();
  if (submitted.empty() || submitted == status.history.slurm_job || !(is_newer || never_ran)) return;

  const auto job = find_own_job(queue, submitted, file);
  const bool failed = job && job->state == "FAILED";
  if (job && job->is_active()) status.queued = job;
  if (status.queued || never_ran || failed) status.slurm_job = submitted;
  if (!status.queued && (never_ran || failed) && queue.is_known()) {
    status.state = failed ? "failed" : "interrupted";
    status.reason = fmt::format("the job ended{} before the run began; see slurm-{}.out, if it has one",
                                job ? " as " + job->state : "", submitted);
  }
}

// The job of the last launch, which may have gone back to the queue.
void look_for_old_job(RunStatus& status, SlurmQueue& queue) {
  const fs::path events = events_file(status.folder);
  const auto job = find_own_job(queue, status.history.slurm_job, events);
  if (!job) return;
  if (job->is_waiting() || (job->is_active() && job->start > stat_of(events).st_mtime)) status.queued = job;
  status.may_come_back = job->state == "COMPLETING";
}

Json attempt_json(const AttemptRecord& attempt) {
  return {{"micro_batch", attempt.micro_batch},   {"first_micro_batch", attempt.first_micro_batch},
          {"resizes", attempt.resizes},           {"world_size", attempt.world_size},
          {"from_step", attempt.from_step},       {"to_step", attempt.to_step},
          {"cause", text_or_null(attempt.cause)}, {"rank", attempt.rank ? Json(*attempt.rank) : Json()},
          {"text", text_or_null(attempt.text)}};
}

Json queue_json(const std::optional<QueuedJob>& job) {
  if (!job || !job->is_waiting()) return nullptr;
  return {{"place", job->place},
          {"waiting", job->waiting},
          {"partition", job->partition},
          {"reason", job->reason},
          {"start", job->start ? Json(*job->start) : Json()}};
}

}  // namespace

std::optional<double> RunStatus::seconds_left() const {
  const Progress& progress = history.progress;
  if (!is_live() || !progress.seconds_per_step ||
      progress.last_step < std::max<std::int64_t>(progress.step, 1))
    return std::nullopt;
  return *progress.seconds_per_step * static_cast<double>(progress.last_step - progress.step);
}

StatusReader::StatusReader(fs::path folder, EventReader::Taker also)
    : folder_(std::move(folder)), also_(std::move(also)) {}

RunStatus StatusReader::read(SlurmQueue& queue) {
  // The lease first: a run that ends between the two reads has written its ending by the second.
  const bool held = Lease::holder(folder_).has_value();
  if (events_.was_replaced()) {
    events_.rewind();
    history_ = {};
  }
  events_.read([&](const event::Record& record) {
    history_.apply(record);
    if (also_) also_(record);
  });
  const std::string submitted = submitted_job(folder_);
  if (history_.run_id.empty() && history_.attempts.empty() && submitted.empty() && !held) {
    throw UserError(
        "{} is no run folder: it has no events.jsonl with a run in it. Name the job file's run.dir",
        folder_.string());
  }

  RunStatus status{folder_, history_, history_.ending, history_.reason, history_.slurm_job};
  if (held) {
    status.state = "running";
    status.reason.clear();
    if (history_.run_id.empty()) status.slurm_job = submitted;
    return status;
  }
  std::vector<AttemptRecord>& attempts = status.history.attempts;
  if (status.state.empty() && history_.run_id.empty() && attempts.empty()) status.state = "queued";
  if (status.state.empty()) {
    status.state = "interrupted";
    status.reason = "the launcher died; the same command goes on from here";
    if (!attempts.empty() && !attempts.back().ended) attempts.back().cause = "killed";
  }
  look_for_new_job(status, submitted, queue);
  if (!status.queued && status.state == "interrupted") look_for_old_job(status, queue);
  if (status.queued) {
    status.state = "queued";
    if (history_.ending != "interrupted") status.reason.clear();
  }
  return status;
}

Json status_json(const RunStatus& status) {
  const History& history = status.history;
  const Progress& progress = history.progress;
  Json attempts = Json::array();
  for (const AttemptRecord& attempt : history.attempts) attempts.push_back(attempt_json(attempt));
  return {{"dir", status.folder.string()},
          {"state", status.state},
          {"reason", text_or_null(status.reason)},
          {"slurm_job", text_or_null(status.slurm_job)},
          {"queue", queue_json(status.queued)},
          {"micro_batch", status.is_sized() ? Json(history.sizes.micro) : Json()},
          {"eval_batch", history.sizes.eval},
          {"global_batch", status.is_sized() ? Json(history.global_batch) : Json()},
          {"world_size", status.history.world_size()},
          {"step", progress.step},
          {"last_step", progress.last_step},
          {"epoch", progress.epoch},
          {"seconds_left", number_or_null(status.seconds_left())},
          {"checkpoint_step", history.checkpoint_step},
          {"loss", number_or_null(progress.loss)},
          {"best_valid_loss", number_or_null(history.best_valid_loss)},
          {"memory", size_or_null(progress.rank_memory.held)},
          {"memory_limit", size_or_null(progress.rank_memory.limit)},
          {"host_memory", size_or_null(progress.host_memory.held)},
          {"host_limit", size_or_null(progress.host_memory.limit)},
          {"attempts", attempts}};
}

}  // namespace rebatch
