#include "launcher/report/status_text.h"

#include <fmt/ranges.h>

#include "launcher/system/text.h"

namespace rebatch {
namespace {

constexpr const char* kNothing = "-";

std::string format_rows(Rows rows) {
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = one_line(row[column]);
      // A letter is the bytes of one character.
      const auto letters =
          std::ranges::count_if(row[column], [](char byte) { return (byte & 0xC0) != 0x80; });
      widths[column] = std::max<std::size_t>(widths[column], letters);
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      text += fmt::format("{:<{}}  ", row[column], widths[column]);
    text += row.back() + '\n';
  }
  return text;
}

std::int64_t percent(std::int64_t part, std::int64_t whole) { return part * 100 / whole; }

// Empty if the whole is not known.
std::string gauge(std::int64_t part, std::int64_t whole) {
  constexpr std::int64_t kWidth = 20;
  if (whole == 0) return "";
  const std::string filled(std::min(part, whole) * kWidth / whole, '#');
  return fmt::format("[{:.<{}}] {:>3}%  ", filled, kWidth, percent(part, whole));
}

std::string describe_memory(MemoryUse use) {
  return format_size(use.held) + (use.limit > 0 ? " of " + format_size(use.limit) : "");
}

std::string describe_queue(const QueuedJob& job, double now) {
  if (!job.is_waiting()) return "the job has started, and the run is about to";
  return fmt::format(
      "place {} of {} waiting in {}{}{}", job.place, job.waiting, job.partition,
      job.reason == "None" ? "" : " (" + job.reason + ")",
      job.start ? "; expected to start in " + format_duration(static_cast<double>(*job.start) - now) : "");
}

std::string describe_progress(const RunStatus& status, double now) {
  const Progress& progress = status.history.progress;
  std::string text = fmt::format("{}step {}", gauge(progress.step, progress.last_step), progress.step);
  if (progress.last_step > 0) text += fmt::format(" of {}", progress.last_step);
  if (progress.epoch > 0) text += fmt::format(", epoch {}", progress.epoch);
  if (const auto left = status.seconds_left()) text += fmt::format("; {} left", format_duration(*left));
  const double idle = now - progress.time;
  if (status.state == "running" && idle > 60 + 10 * progress.seconds_per_step.value_or(0))
    text += fmt::format("; no step for {}", format_duration(idle));
  return text;
}

Rows summary_rows(const RunStatus& status, double now) {
  const History& history = status.history;
  const Progress& progress = history.progress;
  Rows rows;
  if (status.queued) rows.push_back({"queue", describe_queue(*status.queued, now)});
  if (history.attempts.empty()) return rows;
  if (progress.step > 0 || progress.last_step > 0)
    rows.push_back({"progress", describe_progress(status, now)});
  if (progress.loss) {
    const auto& best = history.best_valid_loss;
    rows.push_back(
        {"loss", fmt::format("{:.4g}{}", *progress.loss,
                             best ? fmt::format("; the best in validation is {:.4g}", *best) : "")});
  }
  const auto add_memory = [&](const char* label, MemoryUse use, const char* where) {
    if (use.held > 0) rows.push_back({label, gauge(use.held, use.limit) + describe_memory(use) + where});
  };
  if (progress.on_gpu) add_memory("GPU", progress.rank_memory, " on rank 0");
  add_memory("memory", progress.host_memory, " on the fullest node");
  if (!progress.on_gpu && progress.host_memory.held == 0)
    add_memory("memory", progress.rank_memory, " on rank 0");
  rows.push_back({"batch", (status.is_sized() ? fmt::format("global batch {}, micro-batch {}, ",
                                                            history.global_batch, history.sizes.micro)
                                              : "") +
                               fmt::format("world size {}{}", history.world_size(),
                                           progress.recomputes ? "; activations are recomputed" : "")});
  if (history.checkpoint_step > 0)
    rows.push_back({"saved", fmt::format("newest checkpoint at step {}", history.checkpoint_step)});
  return rows;
}

std::string describe_span(std::int64_t first, std::int64_t last) {
  return first == last ? std::to_string(first) : fmt::format("{} to {}", first, last);
}

std::vector<std::string> table_row(const RunStatus& status) {
  const History& history = status.history;
  const Progress& progress = history.progress;
  const bool by_rank = progress.on_gpu || progress.host_memory.held == 0;
  const MemoryUse memory = by_rank ? progress.rank_memory : progress.host_memory;
  const auto last_death = std::find_if(history.attempts.rbegin(), history.attempts.rend(),
                                       [](auto& attempt) { return !attempt.cause.empty(); });
  const auto left = status.seconds_left();
  const auto& job = status.queued;
  return {
      status.folder.string(),
      status.state + (job && job->is_waiting() ? fmt::format(" ({} of {})", job->place, job->waiting) : ""),
      status.slurm_job.empty() ? kNothing : status.slurm_job,
      progress.last_step > 0 ? fmt::format("{}/{} {}%", progress.step, progress.last_step,
                                           percent(progress.step, progress.last_step))
      : progress.step > 0    ? std::to_string(progress.step)
                             : kNothing,
      left ? format_duration(*left) : kNothing,
      progress.loss ? fmt::format("{:.4g}", *progress.loss) : kNothing,
      memory.held > 0 ? describe_memory(memory) : kNothing,
      status.is_sized() ? std::to_string(history.sizes.micro) : kNothing,
      std::to_string(history.attempts.size()),
      last_death == history.attempts.rend() ? kNothing : last_death->cause};
}

}  // namespace

Rows attempt_rows(const RunStatus& status) {
  Rows rows{{"attempt", "ranks", "micro-batch", "steps", "cause"}};
  for (const AttemptRecord& attempt : status.history.attempts) {
    rows.push_back(
        {std::to_string(rows.size() - 1), std::to_string(attempt.world_size),
         status.is_sized() ? describe_span(attempt.first_micro_batch, attempt.micro_batch) : kNothing,
         attempt.to_step > attempt.from_step ? describe_span(attempt.from_step + 1, attempt.to_step)
                                             : kNothing,
         attempt.cause.empty() ? kNothing : attempt.cause});
  }
  return rows;
}

std::string format_status(const RunStatus& status, double now) {
  std::string headline = status.state;
  if (!status.slurm_job.empty()) headline += fmt::format(" (Slurm job {})", status.slurm_job);
  if (!status.reason.empty() && status.state != "finished") headline += ": " + status.reason;
  std::string text = printable(headline) + '\n' + format_rows(summary_rows(status, now));
  const std::vector<AttemptRecord>& attempts = status.history.attempts;
  if (attempts.empty()) return text;

  Rows rows = attempt_rows(status);
  for (std::size_t number = 0; number < attempts.size(); ++number) {
    if (!attempts[number].text.empty()) rows[number + 1].back() += ": " + attempts[number].text;
  }
  return text + '\n' + format_rows(rows);
}

std::string format_status_table(const std::vector<RunStatus>& runs) {
  Rows rows{
      {"run", "state", "job", "step", "left", "loss", "memory", "micro-batch", "attempts", "last cause"}};
  for (const RunStatus& status : runs) rows.push_back(table_row(status));
  return format_rows(rows);
}

}  // namespace rebatch
