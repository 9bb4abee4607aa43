// decide() is at the end. Each section before it answers one kind of death.
#include "launcher/policy/decide.h"

#include <fmt/ranges.h>

#include <cmath>
#include <span>

#include "launcher/system/text.h"

namespace rebatch {
namespace {

using Action = Decision::Action;
using Attempts = std::span<const FailedAttempt>;

const FailedAttempt& last_of(const Situation& now) { return now.attempts.back(); }

// The newest attempt that made progress and those after it, or else all.
Attempts since_progress(const Situation& now) {
  auto first = now.attempts.end() - 1;
  while (first != now.attempts.begin() && !first->progress) --first;
  return {first, now.attempts.end()};
}

bool any_decision(Attempts attempts, bool Decision::*flag) {
  return std::any_of(attempts.begin(), attempts.end(), [&](const FailedAttempt& attempt) {
    return attempt.decision && *attempt.decision.*flag;
  });
}

std::string join_clauses(std::vector<std::string> clauses) {
  std::erase(clauses, "");
  return fmt::format("{}", fmt::join(clauses, "; "));
}

Decision give_up(const Situation& now, std::string reason) {
  return {Action::kFail, last_of(now).sizes, std::move(reason)};
}

// ---- A death that says nothing about sizes: try again, with a growing pause.

Decision restart_unchanged(const Situation& now) {
  constexpr double kLongestDelay = 60;
  const Attempts recent = since_progress(now);
  const std::int64_t futile = std::count_if(recent.begin(), recent.end(), [](const FailedAttempt& attempt) {
    return attempt.decision && attempt.decision->sizes == attempt.sizes;
  });
  if (futile >= now.limits.max_restarts)
    return give_up(now,
                   fmt::format("stopping after {} restarts without progress (run.max_restarts)", futile));
  const Sizes& sizes = last_of(now).sizes;
  const double delay = futile == 0 ? 0 : std::min(std::exp2(futile - 2), kLongestDelay);
  return {Action::kRestart, sizes,
          fmt::format("restarting{}{}", delay > 0 ? fmt::format(" in {} s", delay) : "",
                      now.levers.micro ? fmt::format(" at the same micro-batch ({})", sizes.micro) : ""),
          delay};
}

// ---- Out of memory: the moves.

// No guard saw the death coming, so none may grow back to where it was.
Sizes with_micro(Sizes sizes, std::int64_t micro, const Levers& levers) {
  sizes.ceiling = sizes.micro = micro;
  if (levers.eval_follows) sizes.eval = std::min(sizes.eval, micro);
  return sizes;
}

std::string describe_change(const Situation& now, const Sizes& next) {
  const Sizes& was = last_of(now).sizes;
  const BatchPlan& plan = now.plan;
  if (next.recompute != was.recompute) {
    return fmt::format(
        "a micro-batch of {} is the smallest, so restarting with activations recomputed, which is "
        "slower and gives the same result",
        next.micro);
  }
  if (next.micro == was.micro) {
    return fmt::format("restarting with {}; the micro-batch stays {}",
                       next.eval != was.eval
                           ? fmt::format("an evaluation batch of {} (was {})", next.eval, was.eval)
                           : fmt::format("{{workers}} at {} (was {})", next.workers, was.workers),
                       next.micro);
  }
  if (now.levers.only_by_variables) {
    return fmt::format(
        "restarting with REBATCH_MICRO_BATCH={} (was {}); the command has no {{micro_batch}}, so that helps "
        "only if the script reads the variable",
        next.micro, was.micro);
  }
  if (now.levers.accumulate) {
    return fmt::format(
        "restarting at micro-batch {} (was {}), accumulating {} times; the global batch stays {}", next.micro,
        was.micro, plan.accumulation(next.micro), plan.global);
  }
  return fmt::format(
      "restarting at micro-batch {} (was {}); with no {{accumulate}} the global batch shrinks from {} to {}",
      next.micro, was.micro, was.micro * plan.world, next.micro * plan.world);
}

// Half the micro-batch, or the least at once; at the least, recomputing. Nothing if neither is left.
std::optional<Sizes> lighter_training(const Situation& now, bool to_floor) {
  Sizes sizes = last_of(now).sizes;
  if (const auto half = now.levers.micro ? now.plan.halved(sizes.micro) : std::nullopt)
    return with_micro(sizes, to_floor ? now.plan.group : *half, now.levers);
  if (!now.levers.recompute || sizes.recompute) return std::nullopt;
  sizes.recompute = true;
  sizes.ceiling = sizes.micro;
  return sizes;
}

std::optional<Sizes> lighter_evaluation(const Situation& now, bool to_floor) {
  Sizes sizes = last_of(now).sizes;
  if (!now.levers.eval || sizes.eval <= 1) return std::nullopt;
  sizes.eval = to_floor ? 1 : (sizes.eval + 1) / 2;
  return sizes;
}

std::optional<Sizes> fewer_loaders(const Situation& now) {
  Sizes sizes = last_of(now).sizes;
  if (!now.levers.workers || sizes.workers == 0 || last_of(now).death.cause == Cause::kDeviceOom)
    return std::nullopt;
  sizes.workers /= 2;
  return sizes;
}

// ---- Out of memory in a phase that the worker reported: only that phase's size can help.

std::string more_memory(const Situation& now) {
  if (last_of(now).death.cause == Cause::kDeviceOom)
    return "raise resources.gpu_memory (--rebatch-gpu-mem) or use a larger GPU";
  return fmt::format("{}raise resources.host_memory (--mem) or lower resources.ranks_per_node",
                     now.host_limit
                         ? fmt::format("a node's workers need more than its limit of {} (last seen at {}): ",
                                       format_size(*now.host_limit), format_size(now.host_peak))
                         : "");
}

Decision after_oom_in_known_phase(const Situation& now) {
  const Death& death = last_of(now).death;
  const Sizes& sizes = last_of(now).sizes;
  if (death.cause == Cause::kShmFull)
    return give_up(now, "stopping; /dev/shm is full, so enlarge it or clear it");
  const Attempts recent = since_progress(now);
  const Death* before = recent.size() > 1 ? &recent[recent.size() - 2].death : nullptr;
  const bool again = before != nullptr && is_oom(before->cause);
  if (death.finding.doubtful && again && before->finding.doubtful)
    return give_up(now, "a smaller batch did not cure it, so it is probably not memory");

  if (death.phase == protocol::kStarting) {
    // Memory that the last attempt held may not have been free yet.
    if (!again || before->phase != protocol::kStarting) return restart_unchanged(now);
    return give_up(now, "that was before the first step, so no batch size helps; " + more_memory(now));
  }
  if (const bool sampling = death.phase == protocol::kSampling;
      sampling || death.phase == protocol::kValidating) {
    const char* activity = sampling ? "sampling" : "validation";
    if (const auto next = lighter_evaluation(now, false)) {
      return {Action::kRestart, *next,
              fmt::format("that was in {}, so its batch goes from {} to {} and training's stays", activity,
                          sizes.eval, next->eval)};
    }
    return give_up(now, fmt::format("even one {} example does not fit; {}{}", activity, more_memory(now),
                                    sampling ? ", or set train.sample_every = 0" : ""));
  }
  if (const auto next = lighter_training(now, false))
    return {Action::kRestart, *next, describe_change(now, *next)};
  return give_up(
      now,
      fmt::format("even a micro-batch of {} does not fit; {}, or use shorter examples or a smaller model",
                  sizes.micro, more_memory(now)));
}

// ---- Out of memory in a phase that can only be guessed. Symptoms choose which size falls first and how far,
// and only the failure of the least sizes stops the run.

bool is_memory(Cause cause) { return is_oom(cause) || cause == Cause::kShmFull; }

// The attempts that ran out of memory one after the other, with no progress but in the first.
Attempts run_of_ooms(const Situation& now) {
  const Attempts recent = since_progress(now);
  std::size_t count = 1;
  while (count < recent.size() && is_memory(recent[recent.size() - 1 - count].death.cause)) ++count;
  return recent.last(count);
}

bool failed_alike(const FailedAttempt& a, const FailedAttempt& b) {
  const Finding& one = a.death.finding;
  const Finding& other = b.death.finding;
  return a.death.cause == b.death.cause && a.symptoms.activity == b.symptoms.activity &&
         one.requested_bytes == other.requested_bytes && one.doubtful == other.doubtful &&
         one.memory.used_by_process == other.memory.used_by_process && one.memory.free == other.memory.free;
}

// Evidence that the batch has no part in the failure. A kill gives none: it comes at the limit at any size.
std::string batch_is_innocent(Attempts ooms) {
  const FailedAttempt& last = ooms.back();
  std::vector<std::int64_t> alike;  // micro-batches, largest first
  for (auto oom = ooms.rbegin(); oom != ooms.rend() && failed_alike(*oom, last); ++oom) {
    if (alike.empty() || alike.front() != oom->sizes.micro) alike.insert(alike.begin(), oom->sizes.micro);
  }
  const Activity activity = last.symptoms.activity;
  const bool needs_no_batch =
      activity == Activity::kStarting || activity == Activity::kLoading || activity == Activity::kSaving;
  const Finding& finding = last.death.finding;
  if (((last.symptoms.activity_is_proven && needs_no_batch) || finding.doubtful) && alike.size() >= 2)
    return fmt::format("it failed alike at micro-batch {}", fmt::join(alike, ", "));
  if (!finding.requested_bytes || alike.size() < 3) return "";
  const auto in_use = finding.memory.used_by_process;
  return fmt::format("the failed request ({}){} the same at micro-batch {}",
                     format_size(*finding.requested_bytes),
                     in_use ? fmt::format(" and the peak memory ({}) were", format_size(*in_use)) : " was",
                     fmt::join(alike, ", "));
}

bool blames_loaders(const FailedAttempt& attempt) {
  return attempt.death.cause == Cause::kShmFull || !attempt.symptoms.loaders.empty();
}

// Nothing once every size that could matter is at its least.
std::optional<Sizes> likeliest_cure(const Situation& now, bool to_floor) {
  const FailedAttempt& last = last_of(now);
  const auto loaders = fewer_loaders(now);
  const auto evaluation = lighter_evaluation(now, to_floor);
  if (loaders && blames_loaders(last)) return loaders;
  if (evaluation && last.symptoms.activity == Activity::kValidating) return evaluation;
  auto training = lighter_training(now, to_floor);
  if (!training) return evaluation ? evaluation : loaders;
  // A kill does not say which batch it was, so a larger evaluation batch is as much a suspect.
  if (evaluation && !now.levers.eval_follows && last.sizes.eval > last.sizes.micro &&
      last.death.finding.line.empty()) {
    training->eval = evaluation->eval;
  }
  return training;
}

std::string when(Activity activity) {
  switch (activity) {
    case Activity::kStarting:
      return "that was before the first step";
    case Activity::kLoading:
      return "that was while loading a checkpoint";
    case Activity::kSaving:
      return "that was while saving a checkpoint";
    case Activity::kValidating:
      return "that was in validation or sampling";
    default:
      return "";
  }
}

// A placeholder that would have been the better lever.
std::string missing_lever(const Situation& now) {
  if (last_of(now).symptoms.activity == Activity::kValidating && !now.levers.eval)
    return "with {eval_batch} in the command, only that batch would shrink";
  return blames_loaders(last_of(now)) && !now.levers.workers
             ? "with {workers} in the command, their number would fall first"
             : "";
}

// What the user can do, now that the launcher can do no more.
std::string users_cure(Attempts ooms) {
  const FailedAttempt& last = ooms.back();
  const Symptoms& symptoms = last.symptoms;
  const Cause cause = last.death.cause;
  std::string room = cause == Cause::kShmFull ? "enlarge /dev/shm (--shm-size in a container) or clear it"
                     : cause == Cause::kDeviceOom
                         ? "use a larger GPU or a smaller model"
                         : "ask for more memory (--mem, --host-memory) or run fewer ranks on a node";
  if (!symptoms.strangers.empty()) return "free that GPU or choose another";
  if (symptoms.activity == Activity::kLoading) {
    return (cause == Cause::kDeviceOom ? "load it through host memory (map_location=\"cpu\"), or "
                                       : "map the file (mmap=True), or ") +
           room;
  }
  if (symptoms.activity == Activity::kSaving) return "save in shards, or copy less at once, or " + room;
  if (symptoms.activity == Activity::kStarting) return room;
  if (!symptoms.leak.empty() && last.stepped) return "mend the leak, or write checkpoints more often";
  if (last.death.finding.doubtful) return "it is probably not memory";
  if (!batch_is_innocent(ooms).empty()) {
    return "the batch size probably never reaches the program: look for a launch script or a config that "
           "overrides it";
  }
  if (std::none_of(ooms.begin(), ooms.end(),
                   [](const FailedAttempt& oom) { return oom.stepped || oom.progress; }))
    return "no attempt printed a step, so it may come before the first step: " + room;
  return "check that the batch size reaches the program, or " + room;
}

Decision after_oom_in_unknown_phase(const Situation& now) {
  const FailedAttempt& last = last_of(now);
  const Symptoms& symptoms = last.symptoms;
  if (last.progress && !symptoms.leak.empty()) {
    return {Action::kRestart, last.sizes,
            symptoms.leak + "; the script makes progress, so restarting with the same batch"};
  }
  if (last.progress && !symptoms.fragmentation.empty() && now.levers.allocator &&
      !any_decision(now.attempts, &Decision::expands_segments)) {
    return {.action = Action::kRestart,
            .sizes = last.sizes,
            .reason = symptoms.fragmentation + "; restarting with the same batch and expandable segments",
            .expands_segments = true};
  }

  const Attempts ooms = run_of_ooms(now);
  const std::string innocence = batch_is_innocent(ooms);
  // Memory also climbs while a data set is read, so that is a leak only once there have been steps.
  const std::string evidence =
      join_clauses({when(symptoms.activity), last.stepped ? symptoms.leak : "", symptoms.loaders,
                    symptoms.strangers, innocence, missing_lever(now)});
  if (const auto next = likeliest_cure(now, /*to_floor=*/!innocence.empty()))
    return {Action::kRestart, *next, join_clauses({evidence, describe_change(now, *next)})};

  const char* floor =
      !now.levers.micro ? "there is no batch to shrink without --global-batch, {micro_batch} and {accumulate}"
      : now.levers.only_by_variables
          ? "even REBATCH_MICRO_BATCH=1 did not help, and the command has no {micro_batch}"
          : "even a micro-batch of 1 does not fit, so no batch size helps";
  // Shrinking did not help, so the launch after the user's cure starts where this run of deaths began.
  return {Action::kFail, ooms.front().sizes, join_clauses({evidence, floor, users_cure(ooms)})};
}

// ---- A lost node.

Decision after_node_loss(const Situation& now) {
  const Sizes& sizes = last_of(now).sizes;
  if (const auto batch = now.limits.batch_to_divide; batch && (*batch == 0 || *batch % now.ranks_left != 0)) {
    return {Action::kRequeue, sizes,
            fmt::format("the {} ranks that are left cannot keep the global batch", now.ranks_left)};
  }
  if (now.nodes_left < now.limits.min_nodes) {
    return {Action::kRequeue, sizes,
            fmt::format("{} left, and resources.min_nodes is {}", now.nodes_left, now.limits.min_nodes)};
  }
  return {
      Action::kRestart, sizes,
      fmt::format("going on with the {} left; the global batch stays {}",
                  now.nodes_left == 1 ? "node" : fmt::format("{} nodes", now.nodes_left), now.plan.global)};
}

// ---- An error in the program. That stops the run, unless it came of the checkpoint that the launcher chose.

Decision after_program_error(const Situation& now) {
  const FailedAttempt& last = last_of(now);
  if (!last.checkpoint || last.checkpoint->failure == LoadFailure::kNone)
    return give_up(now, "that is an error in the program, so stopping");
  const GivenCheckpoint& checkpoint = *last.checkpoint;
  const std::string seen = "it seems to have died loading " + checkpoint.path;
  if (checkpoint.failure == LoadFailure::kOfTheFileSystem)
    return give_up(now,
                   seen + "; the error is the file system's, so stopping. The same command tries it again");

  // Many checkpoints load only at the sizes that wrote them, and an older one would do no better.
  if (checkpoint.failure != LoadFailure::kDamagedFile) {
    if (checkpoint.world && checkpoint.world != now.plan.world) {
      const std::string change =
          fmt::format("{}, which {} ranks wrote, on {}", seen, *checkpoint.world, now.plan.world);
      if (now.has_lost_nodes) return {Action::kRequeue, last.sizes, change};
      return give_up(now, fmt::format("{}; stopping. Try --ranks {}", change, *checkpoint.world));
    }
    if (checkpoint.micro && checkpoint.micro != last.sizes.micro) {
      return give_up(now, fmt::format("{}, which was written at micro-batch {}, at {}; stopping", seen,
                                      *checkpoint.micro, last.sizes.micro));
    }
  }
  if (!checkpoint.older || any_decision(since_progress(now), &Decision::goes_back))
    return give_up(now, seen + "; stopping, since a start from further back could cost its results");
  return {.action = Action::kRestart,
          .sizes = last.sizes,
          .reason = fmt::format("{}, so trying {}", seen, *checkpoint.older),
          .goes_back = true};
}

// ---- The move that the cause calls for, and then the limits on it.

Decision move_for_cause(const Situation& now) {
  const Death& death = last_of(now).death;
  // The worker's own words hold the cure.
  if (death.final && death.cause != Cause::kDiskFull) return give_up(now, "");
  switch (death.cause) {
    case Cause::kDeviceOom:
    case Cause::kHostOom:
    case Cause::kShmFull:
      return death.phase.empty() ? after_oom_in_unknown_phase(now) : after_oom_in_known_phase(now);
    case Cause::kNodeLost:
      return after_node_loss(now);
    case Cause::kProgramError:
      return after_program_error(now);
    case Cause::kDiskFull:
      return give_up(now, "stopping; free some space, and run the same command again");
    case Cause::kPeerFailure:
    case Cause::kHardware:
    case Cause::kPreempted:
    case Cause::kKilled:
    case Cause::kHang:
    case Cause::kStepRefused:
      break;
  }
  return restart_unchanged(now);
}

// torchrun would restart the script as it is, so to do that does no harm. A cure for the cause comes on top.
Decision as_torchrun_restarts(const Situation& now, Decision move) {
  const Sizes& sizes = last_of(now).sizes;
  const std::int64_t restart = std::ssize(now.attempts);
  if (restart > now.limits.max_restarts) return give_up(now, "no restart is left (--max-restarts)");
  if (move.action == Action::kRequeue) return move;
  const std::string count = fmt::format("restart {} of {}", restart, now.limits.max_restarts);
  const bool is_cure = move.sizes != sizes || move.expands_segments || move.goes_back;
  if (move.action == Action::kFail || !is_cure) return {Action::kRestart, sizes, count};
  move.reason += " (" + count + ")";
  return move;
}

}  // namespace

std::optional<std::string> danger_to_results(const SavedWork& saved, double seconds, const Limits& limits) {
  if (seconds <= limits.restart_window || (saved.can_resume && !saved.stray)) return std::nullopt;
  return (saved.stray
              ? fmt::format("the script wrote {}, and nothing matches {}", *saved.stray, saved.pattern)
              : "the script has no declared way to resume (--checkpoints and --resume-flag, or "
                "--resumes-itself)") +
         ", so a restart could overwrite its results";
}

Decision decide(const Situation& now) {
  Decision move = move_for_cause(now);
  if (now.limits.restarts_any_failure) return as_torchrun_restarts(now, std::move(move));
  const FailedAttempt& last = last_of(now);
  const auto danger = danger_to_results(last.saved, last.seconds, now.limits);
  if (!danger || move.action == Action::kFail) return move;
  return {.action = Action::kFail,
          .sizes = move.sizes,
          .reason = fmt::format("{}; stopping after {}", *danger, format_duration(last.seconds)),
          .only_from_nothing = true};
}

double time_limit_margin(double limit, double seconds_to_stop) {
  constexpr double kLeast = 90;
  return std::min(limit / 4, kLeast + seconds_to_stop);
}

}  // namespace rebatch
