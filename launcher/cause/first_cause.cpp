#include "launcher/cause/first_cause.h"

#include <fmt/ranges.h>
#include <re2/re2.h>

#include <csignal>
#include <cstring>

#include "launcher/cause/classifier/classifier.h"
#include "launcher/cause/script_output.h"
#include "launcher/slurm/plugin.h"

namespace rebatch {
namespace {

constexpr int kKilledStatus = 128 + SIGKILL;

Finding classify_text(const std::string& text, std::optional<int> status) {
  LogClassifier classifier;
  classifier.feed(text);
  return classifier.finish(status);
}

std::string last_lines(const std::string& text) {
  constexpr int kLines = 25;
  constexpr std::size_t kBytes = 8 * kKiB;
  std::size_t start = text.find_last_not_of('\n');
  for (int line = 0; line < kLines && start != std::string::npos && start > 0; ++line)
    start = text.rfind('\n', start - 1);
  start = start == std::string::npos || start == 0 ? 0 : start + 1;
  return text.substr(std::max(start, text.size() - std::min(text.size(), kBytes)));
}

std::string describe_status(int status) {
  if (status <= 128 || status >= 128 + SIGRTMIN) return fmt::format("exited with status {}", status);
  return fmt::format("died of signal {} ({})", status - 128, strsignal(status - 128));
}

Death kernel_kill(const std::string& who) {
  return {Cause::kHostOom, fmt::format("the kernel killed {} for memory", who)};
}

Death death_from_report(const protocol::Failure& report, const std::string& who) {
  Death death{.final = report.final};
  const auto known = parse_cause(report.cause);
  if (!known) death.finding = classify_text(report.text, 1);
  death.cause = known.value_or(death.finding.cause);
  const auto end_of_line = report.text.find('\n');
  death.seen = fmt::format(
      "{} {} {}", who, death.cause == Cause::kKilled ? "got" : "failed:", report.text.substr(0, end_of_line));
  if (end_of_line != std::string::npos) death.output = report.text.substr(end_of_line + 1);
  return death;
}

Death death_from_exit(const agent::Exited& exit, const std::string& who) {
  if (exit.status == kKilledStatus && exit.oom_kills > 0) return kernel_kill(who);
  // Nothing that a process printed earlier explains a signal from outside.
  const bool signalled = exit.status == kKilledStatus || exit.status == 128 + SIGTERM ||
                         exit.status == 128 + SIGINT || exit.status == 128 + SIGHUP;
  if (signalled)
    return {Cause::kKilled, fmt::format("{} {}, and not for memory", who, describe_status(exit.status))};

  Death death{.finding = classify_text(exit.output, exit.status)};
  death.cause = death.finding.cause;
  if (exit.oom_kills > 0 && (death.cause == Cause::kKilled || death.cause == Cause::kPeerFailure)) {
    return kernel_kill("a process of " + who);
  }
  death.seen = fmt::format("{} {}{}{}", who, describe_status(exit.status),
                           death.finding.line.empty() ? "" : ": ", death.finding.line);
  if (death.cause == Cause::kProgramError) death.output = last_lines(exit.output);
  return death;
}

// What a rank shows by itself, if it did not just die on order.
std::optional<Death> own_death(const RankEvidence& rank, const std::string& who) {
  const bool died = rank.exit && !rank.exit->ordered && rank.exit->status != 0;
  if (died && rank.exit->status == kKilledStatus && rank.exit->oom_kills > 0) return kernel_kill(who);
  if (rank.report) return death_from_report(*rank.report, who);
  if (died) return death_from_exit(*rank.exit, who);
  return std::nullopt;
}

// A rank that was slow to die may have been told to before its own reason was known.
std::optional<Death> hidden_death(const RankEvidence& rank, const std::string& who) {
  if (!rank.exit || !rank.exit->ordered) return std::nullopt;
  if (rank.exit->oom_kills > 0) return kernel_kill(who);
  const Finding finding = classify_text(rank.exit->output, std::nullopt);
  if (!finding.failed || finding.cause == Cause::kPeerFailure) return std::nullopt;
  return Death{.cause = finding.cause,
               .seen = fmt::format("{} failed: {}", who, finding.line),
               .output = finding.cause == Cause::kProgramError ? last_lines(rank.exit->output) : "",
               .finding = finding};
}

template <typename Judge>
std::optional<Death> judge_rank(const AttemptEvidence& evidence, std::int64_t rank, const Judge& judge) {
  std::optional<Death> death = judge(evidence.ranks[rank], name_rank(rank, evidence.ranks[rank].host));
  if (death) {
    death->rank = rank;
    death->phase = evidence.ranks[rank].phase;
  }
  return death;
}

// srun's last error, if it gave up before any task had run.
std::optional<Death> step_refusal(const AttemptEvidence& evidence) {
  static const RE2 kLastError(
      R"((?s).*srun: (?:error|fatal): (?:Unable to create step for job \d+: )?([^\n]+))", RE2::Latin1);
  static const RE2 kOfTasks(R"(srun: error: \S+ tasks? \d)", RE2::Latin1);
  // A controller that is busy or away may take the same request later.
  static const RE2 kLasting("(?i)gres|more processors|memory|invalid|exclusive|denied|policy", RE2::Latin1);
  const std::string& output = evidence.step_output;
  std::string reason;
  if (!evidence.order.empty() || evidence.step_status > 128 || RE2::PartialMatch(output, kOfTasks) ||
      !RE2::PartialMatch(output, kLastError, &reason)) {
    return std::nullopt;
  }
  return Death{.cause = Cause::kStepRefused,
               .seen = "Slurm refused to start the ranks: " + reason,
               .final = RE2::PartialMatch(reason, kLasting)};
}

// Where a site, or PMIx, kills the whole step, only Slurm and the cgroup can tell why.
std::optional<Death> step_death(const AttemptEvidence& evidence) {
  const auto lost = std::find_if(evidence.order.begin(), evidence.order.end(),
                                 [&](auto rank) { return evidence.ranks[rank].lost; });
  if (lost == evidence.order.end() && !evidence.step_status) return std::nullopt;
  if (auto refusal = step_refusal(evidence)) return refusal;
  const Finding finding = classify_text(evidence.step_output, evidence.step_status);
  Death death{Cause::kKilled,
              "srun, mpirun or an agent " + describe_status(evidence.step_status.value_or(0))};
  if (const auto report = find_plugin_report(evidence.step_output, PluginReport::Kind::kHostOom)) {
    death = {Cause::kHostOom, report->text};
  } else if (finding.cause == Cause::kHostOom || evidence.own_oom_kills > 0) {
    death = kernel_kill("the step");
  } else if (lost != evidence.order.end()) {
    death.seen = fmt::format("the agent of {} was killed", name_rank(*lost, evidence.ranks[*lost].host));
  } else {
    death.output = last_lines(evidence.step_output);
  }
  const auto gpu_use = find_plugin_report(evidence.step_output, PluginReport::Kind::kGpuUse);
  if (gpu_use && death.output.empty()) death.output = gpu_use->text;
  if (lost != evidence.order.end()) death.rank = *lost;
  death.phase = evidence.ranks[death.rank.value_or(0)].phase;
  return death;
}

}  // namespace

std::string name_rank(std::int64_t rank, const std::string& host) {
  return fmt::format("rank {} on {}", rank, host);
}

bool is_echo(const RankEvidence& rank) {
  const auto death = own_death(rank, "");
  return death && death->cause == Cause::kPeerFailure;
}

std::optional<Death> swallowed_oom(const AttemptEvidence& evidence) {
  // A script that lives on for longer, or says more, has probably dealt with the error.
  constexpr double kLastSeconds = 15;
  constexpr int kLastLines = 5;
  static const RE2 kGoodEnd(R"((?i)\b(done|finished|completed?|success\w*)\b)", RE2::Latin1);
  const auto judge = [](const RankEvidence& rank, const std::string& who) -> std::optional<Death> {
    if (!rank.exit || rank.exit->traceback_age > kLastSeconds) return std::nullopt;
    const std::string traceback(last_traceback(rank.exit->output));
    const Finding finding = classify_text(traceback, 1);
    if (traceback.empty() || !is_oom(finding.cause) || finding.doubtful) return std::nullopt;
    const auto error = traceback.rfind(finding.line.substr(0, 40));
    if (error == std::string::npos) return std::nullopt;
    const std::string after = traceback.substr(std::min(traceback.find('\n', error), traceback.size()));
    if (std::count(after.begin(), after.end(), '\n') > kLastLines || last_position(after) != Position())
      return std::nullopt;
    if (RE2::PartialMatch(after, kGoodEnd)) return std::nullopt;
    return Death{
        .cause = finding.cause,
        .seen = fmt::format("{} exited with status 0, but its last words were: {}", who, finding.line),
        .finding = finding};
  };
  for (std::int64_t rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    auto death = judge_rank(evidence, rank, judge);
    if (!death) continue;
    const auto& lead = evidence.ranks[0].exit;
    const PrintedProgress printed = last_progress(lead ? lead->output : "");
    return printed.last_step && printed.position.step == printed.last_step ? std::nullopt : death;
  }
  return std::nullopt;
}

Death first_cause(const AttemptEvidence& evidence) {
  if (!evidence.lost_nodes.empty()) {
    return {Cause::kNodeLost, fmt::format("{} no longer answers", fmt::join(evidence.lost_nodes, ", "))};
  }
  if (evidence.observed) return *evidence.observed;

  std::optional<Death> echo;
  std::optional<Death> first;
  for (const std::int64_t rank : evidence.order) {
    const auto death = judge_rank(evidence, rank, own_death);
    if (!death) continue;
    // Peers of a rank that the kernel killed can fail in any words, and sooner than it is reaped.
    const auto& exit = evidence.ranks[rank].exit;
    if (death->cause == Cause::kHostOom && exit && exit->oom_kills > 0 && !exit->ordered) return *death;
    std::optional<Death>& slot = death->cause == Cause::kPeerFailure ? echo : first;
    if (!slot) slot = death;
  }
  // A plain kill may be the step's end reaching this rank first.
  const auto whole_step = step_death(evidence);
  if (first && !(first->cause == Cause::kKilled && whole_step && whole_step->cause == Cause::kHostOom))
    return *first;
  if (whole_step) return *whole_step;
  for (std::int64_t rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    if (const auto death = judge_rank(evidence, rank, hidden_death)) return *death;
  }
  return echo.value_or(Death{Cause::kProgramError, "the workers ended before the run did"});
}

}  // namespace rebatch
