#include "launcher/script/memory_policy.h"

#include <fmt/ranges.h>

namespace rebatch {
namespace {

std::string join_clauses(std::vector<std::string> clauses) {
  std::erase(clauses, "");
  return fmt::format("{}", fmt::join(clauses, "; "));
}

bool needs_no_batch(Activity activity) {
  return activity == Activity::kStarting || activity == Activity::kLoading || activity == Activity::kSaving;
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

bool failed_alike(const Trial& a, const Trial& b) {
  const Finding& one = a.death.finding;
  const Finding& other = b.death.finding;
  return a.death.cause == b.death.cause && a.symptoms.activity == b.symptoms.activity &&
         one.requested_bytes == other.requested_bytes && one.doubtful == other.doubtful &&
         one.memory.used_by_process == other.memory.used_by_process && one.memory.free == other.memory.free;
}

// The micro-batches of the latest trials that failed just as the last did, largest first.
std::vector<std::int64_t> sizes_that_failed_alike(const std::vector<Trial>& trials) {
  std::vector<std::int64_t> sizes;
  for (auto trial = trials.rbegin(); trial != trials.rend() && failed_alike(*trial, trials.back()); ++trial) {
    if (sizes.empty() || sizes.front() != trial->sizes.micro) sizes.insert(sizes.begin(), trial->sizes.micro);
  }
  return sizes;
}

// Evidence that the batch has no part in the failure. A kill gives none: it comes at the limit at any size.
std::string batch_is_innocent(const std::vector<Trial>& trials) {
  const auto& [death, sizes, symptoms, progress, stepped] = trials.back();
  const std::vector<std::int64_t> alike = sizes_that_failed_alike(trials);
  const bool elsewhere = symptoms.from_traceback && needs_no_batch(symptoms.activity);
  if ((elsewhere || death.finding.doubtful) && alike.size() >= 2) {
    return fmt::format("it failed alike at micro-batch {}", fmt::join(alike, ", "));
  }
  if (!death.finding.requested_bytes || alike.size() < 3) return "";
  const auto in_use = death.finding.memory.used_by_process;
  return fmt::format("the failed request ({}){} the same at micro-batch {}",
                     format_size(*death.finding.requested_bytes),
                     in_use ? fmt::format(" and the peak memory ({}) were", format_size(*in_use)) : " was",
                     fmt::join(alike, ", "));
}

Sizes with_micro(Sizes sizes, std::int64_t micro, const Levers& levers) {
  sizes.ceiling = sizes.micro = micro;
  if (levers.eval_follows) sizes.eval = std::min(sizes.eval, micro);
  return sizes;
}

// Nothing once every size that could matter is at its least.
std::optional<Sizes> next_sizes(const Trial& last, const BatchPlan& plan, const Levers& levers,
                                bool to_floor) {
  const Sizes& now = last.sizes;
  std::optional<Sizes> fewer_workers;
  std::optional<Sizes> smaller_eval;
  std::optional<Sizes> smaller_micro;
  if (levers.workers && now.workers > 0 && last.death.cause != Cause::kDeviceOom) {
    (fewer_workers = now)->workers /= 2;
  }
  if (levers.eval && now.eval > 1) (smaller_eval = now)->eval = to_floor ? 1 : (now.eval + 1) / 2;
  if (const auto half = levers.micro ? plan.halved(now.micro) : std::nullopt) {
    smaller_micro = with_micro(now, to_floor ? 1 : *half, levers);
    // A kill does not say which batch it was, so a larger evaluation batch is as much a suspect.
    if (smaller_eval && !levers.eval_follows && now.eval > now.micro && last.death.finding.line.empty()) {
      smaller_micro->eval = smaller_eval->eval;
    }
  }

  if (fewer_workers && (last.death.cause == Cause::kShmFull || !last.symptoms.loaders.empty()))
    return fewer_workers;
  if (smaller_eval && last.symptoms.activity == Activity::kValidating) return smaller_eval;
  return smaller_micro ? smaller_micro : smaller_eval ? smaller_eval : fewer_workers;
}

std::string describe_change(const Sizes& was, const Sizes& next, const BatchPlan& plan,
                            const Levers& levers) {
  if (next.micro == was.micro) {
    return fmt::format("restarting with {}; the micro-batch stays {}",
                       next.eval != was.eval
                           ? fmt::format("an evaluation batch of {} (was {})", next.eval, was.eval)
                           : fmt::format("{{workers}} at {} (was {})", next.workers, was.workers),
                       next.micro);
  }
  if (levers.accumulate) return describe_shrinking(plan, was.micro, next.micro);
  return fmt::format(
      "restarting at micro-batch {} (was {}); with no {{accumulate}} the global batch shrinks from {} to {}",
      next.micro, was.micro, was.micro * plan.world, next.micro * plan.world);
}

// A placeholder that would have been the better lever.
std::string missing_lever(const Trial& last, const Levers& levers) {
  if (last.symptoms.activity == Activity::kValidating && !levers.eval) {
    return "with {eval_batch} in the command, only that batch would shrink";
  }
  const bool loaders = last.death.cause == Cause::kShmFull || !last.symptoms.loaders.empty();
  return loaders && !levers.workers ? "with {workers} in the command, their number would fall first" : "";
}

std::string more_room(Cause cause) {
  if (cause == Cause::kShmFull) return "enlarge /dev/shm (--shm-size in a container) or clear it";
  return cause == Cause::kDeviceOom
             ? "use a larger GPU or a smaller model"
             : "ask for more memory (--mem, --host-memory) or run fewer ranks on a node";
}

std::string cure(const std::vector<Trial>& trials) {
  const Trial& last = trials.back();
  const Symptoms& symptoms = last.symptoms;
  std::string room = more_room(last.death.cause);
  if (!symptoms.strangers.empty()) return "free that GPU or choose another";
  if (symptoms.activity == Activity::kLoading) {
    return (last.death.cause == Cause::kDeviceOom ? "load it through host memory (map_location=\"cpu\"), or "
                                                  : "map the file (mmap=True), or ") +
           room;
  }
  if (symptoms.activity == Activity::kSaving) return "save in shards, or copy less at once, or " + room;
  if (symptoms.activity == Activity::kStarting) return room;
  if (!symptoms.leak.empty() && last.stepped) return "mend the leak, or write checkpoints more often";
  if (last.death.finding.doubtful) return "it is probably not memory";
  if (!batch_is_innocent(trials).empty()) {
    return "the batch size probably never reaches the program: look for a launch script or a config that "
           "overrides it";
  }
  if (std::none_of(trials.begin(), trials.end(),
                   [](const Trial& trial) { return trial.stepped || trial.progress; })) {
    return "no attempt printed a step, so it may come before the first step: " + room;
  }
  return "check that the batch size reaches the program, or " + room;
}

}  // namespace

Remedy remedy_for(const std::vector<Trial>& trials, const BatchPlan& plan, const Levers& levers) {
  using Action = Decision::Action;
  const Trial& last = trials.back();
  const Symptoms& symptoms = last.symptoms;
  if (last.progress && !symptoms.leak.empty()) {
    return {{Action::kRestart, last.sizes,
             fmt::format("{}; the script makes progress, so restarting with the same batch", symptoms.leak)}};
  }
  if (last.progress && !symptoms.fragmentation.empty() && levers.allocator) {
    return {
        {Action::kRestart, last.sizes,
         fmt::format("{}; restarting with the same batch and expandable segments", symptoms.fragmentation)},
        true};
  }

  const std::string innocence = batch_is_innocent(trials);
  // Memory also climbs while a data set is read.
  const std::string evidence =
      join_clauses({when(symptoms.activity), last.stepped ? symptoms.leak : "", symptoms.loaders,
                    symptoms.strangers, innocence, missing_lever(last, levers)});
  if (const auto next = next_sizes(last, plan, levers, !innocence.empty())) {
    return {{Action::kRestart, *next,
             join_clauses({evidence, describe_change(last.sizes, *next, plan, levers)})}};
  }
  // Shrinking did not help, so the launch after the user's cure starts where this began.
  return {{Action::kFail, trials.front().sizes,
           join_clauses(
               {evidence,
                levers.micro
                    ? "even a micro-batch of 1 does not fit, so no batch size helps"
                    : "there is no batch to shrink without --global-batch, {micro_batch} and {accumulate}",
                cure(trials)})}};
}

}  // namespace rebatch
