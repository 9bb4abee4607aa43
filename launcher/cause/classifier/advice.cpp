#include "launcher/cause/classifier/advice.h"

#include <fmt/format.h>

namespace rebatch {
namespace {

std::string device_oom_advice(const Finding& finding) {
  if (finding.doubtful) {
    return "This often hides a full GPU. Halve the micro-batch once; if the error repeats, it is not memory.";
  }
  std::string shrink = "Lower the micro-batch, and accumulate gradients to keep the global batch.";
  const DeviceMemory& memory = finding.memory;
  if (!memory.used_by_others || *memory.used_by_others < *memory.capacity / 10) return shrink;
  return fmt::format("Other processes hold {} of this GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES. {}",
                     format_size(*memory.used_by_others), shrink);
}

}  // namespace

std::string general_advice(const Finding& finding) {
  if (!finding.failed)
    return "The log shows no failure. If the job did fail, `sacct -j JOB` has its exit status.";
  switch (finding.cause) {
    case Cause::kDeviceOom:
      return device_oom_advice(finding);
    case Cause::kHostOom:
      return "Ask for more memory (--mem), or lower the number of data-loader workers or the micro-batch.";
    case Cause::kShmFull:
      return fmt::format(
          "{}Use fewer data-loader workers, or enlarge /dev/shm (--shm-size in a container).",
          finding.doubtful ? "A bus error often means a full /dev/shm: check `df /dev/shm`. " : "");
    case Cause::kPeerFailure:
      return "Another rank died, stalled or could not be reached. The reason is in the log of the first to "
             "stop.";
    case Cause::kHardware:
      return "Run again on other nodes (--exclude), and report this one to the administrators.";
    case Cause::kDiskFull:
      return "Check free space and quota (`df`, `quota`). A smaller batch will not help.";
    case Cause::kPreempted:
      return "The job was stopped from outside. Run it again from its last checkpoint, at the same batch.";
    case Cause::kKilled:
      return "SIGKILL is an OOM only if the kernel counted one: look for OUT_OF_MEMORY in `sacct -j JOB`, "
             "oom_kill "
             "in the cgroup's memory.events (v1: memory.oom_control), or \"Killed process\" in `dmesg`.";
    case Cause::kHang:
      return "The job stopped making progress. Take the ranks' stack traces to see which one the others wait "
             "for.";
    case Cause::kNodeLost:
      return "A node failed. Run again from the last checkpoint, at the same batch.";
    case Cause::kStepRefused:
      return "Slurm refused a step. Compare what srun asks for with what the job holds.";
    case Cause::kProgramError:
      break;
  }
  return "Nothing points to memory or the cluster. Fix the program or its input; a smaller batch will not "
         "help.";
}

}  // namespace rebatch
