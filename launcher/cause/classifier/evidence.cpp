#include "launcher/cause/classifier/evidence.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "launcher/cause/classifier/figures.h"
#include "launcher/cause/classifier/lines.h"

namespace rebatch {
namespace {

// Progress lines that show the work going on. A dying program still redraws its bars, and then flushes a
// buffer of older output, so it takes many to show that an error was survived when nothing else explains the
// end.
constexpr std::int64_t kProgressAfterWarning = 2;
constexpr std::int64_t kProgressAfterError = 5;
constexpr std::int64_t kProgressBeyondBuffers = 200;
// For programs whose progress no rule knows.
constexpr std::int64_t kPlainLinesAfterWarning = 100;
constexpr std::int64_t kPlainLinesAfterError = 2000;

constexpr int kSignalBase = 128;

// No batch size brings such a request within reach.
bool is_corrupt_size(Cause cause, Bytes requested) {
  constexpr Bytes kTiB = 1024 * kGiB;
  return requested >= (cause == Cause::kDeviceOom ? 8 : 256) * kTiB;
}

Finding finding_from_status(int exit_status) {
  switch (exit_status - kSignalBase) {
    case -kSignalBase:
      return {.failed = false};
    case SIGKILL:
      return {.cause = Cause::kKilled};
    case SIGBUS:
      return {.cause = Cause::kShmFull, .doubtful = true};
    case SIGXFSZ:
      return {.cause = Cause::kDiskFull};
    case SIGHUP:
    case SIGINT:
    case SIGTERM:
    case SIGUSR1:
    case SIGUSR2:
    case SIGXCPU:
      return {.cause = Cause::kPreempted};
    default:
      return {.cause = Cause::kProgramError};
  }
}

}  // namespace

void Evidence::add(const Rule* rule, std::string_view line, std::int64_t number) {
  if (rule == nullptr) {
    ++now_.plain_lines;
  } else if (rule->weight == Weight::kProgress) {
    ++now_.progress_lines;
    in_sequel_ = false;
  } else if (rule->weight == Weight::kSequel) {
    in_sequel_ = std::any_of(clues_.begin(), clues_.end(), [this](const Clue& clue) {
      return clue.rule->weight == Weight::kPeer && !work_went_on(clue);
    });
  } else if (rule->weight != Weight::kIgnore) {
    if (!in_sequel_ || rule->weight != Weight::kException) add_clue(*rule, line, number);
    if (rule->weight != Weight::kEcho) in_sequel_ = false;
  }
}

void Evidence::add_clue(const Rule& rule, std::string_view line, std::int64_t number) {
  const auto is_like = [&](const Clue& clue) {
    return clue.rule->weight == rule.weight && clue.rule->cause == rule.cause &&
           clue.rule->survivable == rule.survivable;
  };
  // A new failure replaces those that the program outlived. Other processes' reports come late, and do not.
  const bool is_new_failure = rule.weight >= Weight::kHint && !rule.survivable;
  std::erase_if(clues_, [&](const Clue& clue) {
    // A job may work on between the scheduler's notice and its SIGKILL.
    if (clue.rule->weight == Weight::kStop && rule.weight < Weight::kException) return false;
    return work_went_on(clue) && (is_new_failure || is_like(clue));
  });

  for (Clue& clue : clues_) {
    // "Skipping batch" tells that the error above it was caught.
    if (rule.survivable && rule.weight >= Weight::kSuspect && clue.rule->cause == rule.cause) {
      clue.survivable = true;
    }
  }

  auto clue = std::find_if(clues_.begin(), clues_.end(), is_like);
  if (clue != clues_.end() && clue->survivable != rule.survivable) {
    clues_.erase(clue);
    clue = clues_.end();
  }
  if (clue == clues_.end())
    clue = clues_.insert(clue, {&rule, std::string(line), number, {}, rule.survivable});
  clue->last_seen = now_;
  if (!clue->requested && is_oom(rule.cause)) clue->requested = requested_size(line);
}

bool Evidence::work_went_on(const Clue& clue) const {
  const std::int64_t progress = now_.progress_lines - clue.last_seen.progress_lines;
  const std::int64_t plain = now_.plain_lines - clue.last_seen.plain_lines;
  if (clue.survivable) return progress >= kProgressAfterWarning || plain >= kPlainLinesAfterWarning;
  return progress >= kProgressAfterError || plain >= kPlainLinesAfterError;
}

bool Evidence::long_ago(const Clue& clue) const {
  return now_.progress_lines - clue.last_seen.progress_lines >= kProgressBeyondBuffers;
}

Finding Evidence::weigh(std::optional<int> exit_status) const {
  const bool signalled = exit_status > kSignalBase;
  const bool peers_complain = std::any_of(
      clues_.begin(), clues_.end(), [](const Clue& clue) { return clue.rule->cause == Cause::kPeerFailure; });
  const auto still_counts = [&](const Clue& clue) {
    if (clue.survivable) return exit_status != 0 && !work_went_on(clue);
    if (clue.rule->weight == Weight::kStop) return signalled || !long_ago(clue);
    // A signal flushes no buffer, so the progress really came after the error, unless the status is a peer's.
    return signalled && !peers_complain ? !work_went_on(clue) : !long_ago(clue);
  };
  const Clue* best = nullptr;
  for (const Clue& clue : clues_) {
    if (still_counts(clue) && (best == nullptr || clue.rule->weight > best->rule->weight)) best = &clue;
  }

  Finding from_status = finding_from_status(exit_status.value_or(0));
  if (best == nullptr) return from_status;
  const bool status_says_more = best->rule->weight == Weight::kEcho &&
                                best->rule->cause == Cause::kProgramError &&
                                from_status.cause != Cause::kProgramError;
  return status_says_more ? from_status : finding_from(*best);
}

Finding Evidence::finding_from(const Clue& clue) const {
  const Rule& rule = *clue.rule;
  Finding finding{.cause = rule.cause,
                  .line = excerpt(clue.line, rule.position_in(clue.line)),
                  .requested_bytes = clue.requested,
                  .doubtful = rule.doubtful || clue.survivable,
                  .line_number = clue.number,
                  .advice = rule.advice};
  if (!is_oom(rule.cause)) return finding;

  // Some libraries give the size on a line of its own.
  for (const Clue& other : clues_) {
    if (!finding.requested_bytes && other.rule->cause == rule.cause && !other.survivable &&
        !long_ago(other)) {
      finding.requested_bytes = other.requested;
    }
  }
  if (rule.cause == Cause::kDeviceOom) finding.memory = device_memory(clue.line);
  if (finding.requested_bytes && is_corrupt_size(rule.cause, *finding.requested_bytes)) {
    return {
        .cause = Cause::kProgramError,
        .line = finding.line,
        .line_number = clue.number,
        .advice = fmt::format("A request for {} is a corrupt size, from a bad shape, a mismatched build or a "
                              "failed collective. A smaller batch will not help.",
                              format_size(*finding.requested_bytes))};
  }
  return finding;
}

}  // namespace rebatch
