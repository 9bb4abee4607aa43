#include <ATen/Parallel.h>
#include <sched.h>
#include <unistd.h>

#include "common/environment.h"
#include "common/error.h"
#include "common/job/lease.h"
#include "trainers/engine/collective/mpi.h"
#include "trainers/engine/commands/commands.h"
#include "trainers/engine/error_text.h"
#include "trainers/engine/trainer.h"

namespace rebatch {
namespace {

// What a launcher would have decided.
protocol::Assignment own_assignment(const Job& job) {
  const std::int64_t micro = job.micro_batch.value_or(job.global_batch);
  return {.micro_batch = micro, .micro_ceiling = micro, .eval_batch = job.eval_batch.value_or(1)};
}

void share_cores(const Placement& placement) {
  if (env_text("OMP_NUM_THREADS")) return;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  const auto fair = static_cast<int>(std::thread::hardware_concurrency()) / placement.local_world;
  at::set_num_threads(std::clamp(fair, 1, CPU_COUNT(&allowed)));
}

protocol::Failure failure_from(const std::exception& error, const Device* device) {
  const std::string text = error_text(error);
  const auto failure = [&](Cause cause, bool final) {
    return protocol::Failure{std::string(cause_name(cause)), text, final};
  };
  if (const auto* fault = dynamic_cast<const Fault*>(&error)) return failure(fault->cause(), fault->final());
  if (dynamic_cast<const UserError*>(&error) != nullptr) return failure(Cause::kProgramError, true);
  if (device != nullptr && device->is_out_of_memory(error)) return failure(device->oom_cause(), false);
  if (is_disk_full(error)) return failure(Cause::kDiskFull, true);
  // The launcher's classifier knows the libraries' wordings.
  return {"", text, false};
}

// Nothing here is ever destroyed: the channel's threads use it until the process ends.
struct Worker {
  Channel channel;
  protocol::Assignment assignment;
  std::optional<TrainingJob> job;
  std::optional<Lease> lease;
  std::unique_ptr<Device> device;
  std::optional<Trainer> trainer;

  bool run(const Program& program, const std::optional<JobSource>& source) {
    const Placement placement = Placement::find(channel.launched());
    channel.set_leads(placement.rank == 0);
    if (!source) assignment = channel.receive<protocol::Assignment>();
    job.emplace(source.value_or(assignment.job), program.models);
    if (source) {
      assignment = own_assignment(job->job);
      fs::create_directories(job->job.dir);
      if (placement.rank == 0) lease.emplace(job->job.dir);
    }

    share_cores(placement);
    const Hardware hardware = program.hardware(job->job.device);
    const auto kept_precision = job->resolve_precision(hardware.prefers_bf16);
    if (kept_precision && placement.rank == 0) channel.note(*kept_precision);
    // The launcher finds a hang first, and can name the rank.
    const std::chrono::seconds patience = channel.launched() ? std::chrono::hours(24) : std::chrono::hours(1);
    device = hardware.open({placement, job->job.guard, job->job.gpu_memory, job->job.host_memory, patience});
    trainer.emplace(*job, assignment, placement, *device, channel);
    return trainer->run();
  }
};

}  // namespace

void train(const Program& program, const std::optional<JobSource>& source) {
  Worker worker;
  if (!source && !worker.channel.launched()) throw UserError("--for-launcher is for `rebatch run` alone");
  bool finished = false;
  try {
    finished = worker.run(program, source);
    worker.channel.end(finished);
    if (!worker.channel.launched()) mpi_finish();
  } catch (const std::exception& error) {
    const protocol::Failure failure = failure_from(error, worker.device.get());
    if (worker.channel.launched()) {
      worker.channel.send(failure);
    } else {
      fmt::print(stderr, "rebatch-train: {}\n", failure.text);
      worker.channel.end(false);
    }
  }
  // Under a launcher the coordinator ends all ranks together; one that left early would make MPI kill the
  // rest.
  if (worker.channel.launched()) Channel::linger();
  worker.lease.reset();
  _exit(finished ? 0 : 1);
}

}  // namespace rebatch
