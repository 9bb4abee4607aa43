#include "launcher/policy/policy.h"

#include <fmt/format.h>

#include <cmath>

namespace rebatch {
namespace {

using Action = Decision::Action;

constexpr double kLongestDelay = 60;

Decision give_up(const Situation& now, std::string reason) {
  return {Action::kFail, now.sizes, std::move(reason)};
}

Decision restart_unchanged(const Situation& now) {
  if (now.futile_restarts >= now.max_restarts) {
    return give_up(now, fmt::format("stopping after {} restarts without progress (run.max_restarts)",
                                    now.futile_restarts));
  }
  const double delay =
      now.futile_restarts == 0 ? 0 : std::min(std::exp2(now.futile_restarts - 2), kLongestDelay);
  return {Action::kRestart, now.sizes,
          fmt::format("restarting{}{}", delay > 0 ? fmt::format(" in {} s", delay) : "",
                      now.has_batch ? fmt::format(" at the same micro-batch ({})", now.sizes.micro) : ""),
          delay};
}

std::string more_memory(const Situation& now) {
  if (now.death.cause == Cause::kDeviceOom)
    return "raise resources.gpu_memory (--rebatch-gpu-mem) or use a larger GPU";
  return fmt::format("{}raise resources.host_memory (--mem) or lower resources.ranks_per_node",
                     now.host_limit
                         ? fmt::format("a node's workers need more than its limit of {} (last seen at {}): ",
                                       format_size(*now.host_limit), format_size(now.host_peak))
                         : "");
}

Decision after_oom(const Situation& now) {
  const bool again = now.previous && is_oom(now.previous->cause);
  if (now.death.finding.doubtful && again && now.previous->finding.doubtful) {
    return give_up(now, "a smaller batch did not cure it, so it is probably not memory");
  }
  Sizes sizes = now.sizes;
  if (now.death.phase == protocol::kStarting) {
    // Memory that the last attempt held may not have been free yet.
    if (!(again && now.previous->phase == protocol::kStarting)) return restart_unchanged(now);
    return give_up(now, "that was before the first step, so no batch size helps; " + more_memory(now));
  }
  if (const bool sampling = now.death.phase == protocol::kSampling;
      sampling || now.death.phase == protocol::kValidating) {
    const char* activity = sampling ? "sampling" : "validation";
    if (sizes.eval == 1) {
      return give_up(now, fmt::format("even one {} example does not fit; {}{}", activity, more_memory(now),
                                      sampling ? ", or set train.sample_every = 0" : ""));
    }
    sizes.eval = (sizes.eval + 1) / 2;
    return {Action::kRestart, sizes,
            fmt::format("that was in {}, so its batch goes from {} to {} and training's stays", activity,
                        now.sizes.eval, sizes.eval)};
  }
  const auto smaller = now.plan.halved(sizes.micro);
  if (!smaller && now.may_recompute && !sizes.recompute) {
    sizes.recompute = true;
    sizes.ceiling = sizes.micro;
    return {Action::kRestart, sizes,
            fmt::format(
                "a micro-batch of {} is the smallest, so restarting with activations recomputed, which is "
                "slower and gives the same result",
                sizes.micro)};
  }
  if (!smaller) {
    return give_up(
        now,
        fmt::format("even a micro-batch of {} does not fit; {}, or use shorter examples or a smaller model",
                    sizes.micro, more_memory(now)));
  }
  // No guard saw this coming, so none may grow back to it.
  sizes.ceiling = sizes.micro = *smaller;
  return {Action::kRestart, sizes, describe_shrinking(now.plan, now.sizes.micro, sizes.micro)};
}

Decision after_node_loss(const Situation& now) {
  if (now.nodes_left < now.min_nodes) {
    return {Action::kRequeue, now.sizes,
            fmt::format("{} left, and resources.min_nodes is {}", now.nodes_left, now.min_nodes)};
  }
  return {
      Action::kRestart, now.sizes,
      fmt::format("going on with the {} left; the global batch stays {}",
                  now.nodes_left == 1 ? "node" : fmt::format("{} nodes", now.nodes_left), now.plan.global)};
}

}  // namespace

Decision decide(const Situation& now) {
  // The worker's own words hold the cure.
  if (now.death.final && now.death.cause != Cause::kDiskFull) return give_up(now, "");
  switch (now.death.cause) {
    case Cause::kDeviceOom:
    case Cause::kHostOom:
      return after_oom(now);
    case Cause::kNodeLost:
      return after_node_loss(now);
    case Cause::kProgramError:
      return give_up(now, "that is an error in the program, so stopping");
    case Cause::kDiskFull:
      return give_up(now, "stopping; free some space, and run the same command again");
    case Cause::kShmFull:
      return give_up(now, "stopping; /dev/shm is full, so enlarge it or clear it");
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

std::string describe_shrinking(const BatchPlan& plan, std::int64_t was, std::int64_t micro) {
  return fmt::format(
      "restarting at micro-batch {} (was {}), accumulating {} times; the global batch stays {}", micro, was,
      plan.accumulation(micro), plan.global);
}

double time_limit_margin(double limit, double step_seconds, double checkpoint_seconds) {
  constexpr double kLeast = 90;
  return std::min(limit / 4, kLeast + 4 * step_seconds + 4 * checkpoint_seconds);
}

}  // namespace rebatch
