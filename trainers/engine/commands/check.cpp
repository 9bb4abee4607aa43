#include <unistd.h>

#include "common/error.h"
#include "common/job/protocol.h"
#include "trainers/engine/commands/commands.h"
#include "trainers/engine/storage/folders.h"
#include "trainers/engine/storage/restore.h"

namespace rebatch {
namespace {

void check_run_folder(const TrainingJob& job) {
  fs::path existing = job.job.dir;
  while (!fs::exists(existing)) existing = existing.parent_path();
  if (!fs::is_directory(existing) || access(existing.c_str(), W_OK) != 0) {
    job.settings.reject("run.dir", fmt::format("cannot be written: {} is not a folder that you may write to",
                                               existing.string()));
  }
}

// The identity, less what leaves the memory per example as it is.
std::string footprint_of(Json identity) {
  for (const char* key :
       {"train.seed", "train.learning_rate", "train.beta1", "train.beta2", "data.valid", "data.repeat"}) {
    identity.erase(key);
  }
  return identity.dump();
}

}  // namespace

void check(const Program& program, JobSource source, bool for_launcher, bool elsewhere) {
  TrainingJob job(std::move(source), program.models);
  check_run_folder(job);
  if (!elsewhere) find_scratch(job.job.scratch);
  const Hardware hardware = program.hardware(elsewhere ? DeviceChoice::kCpu : job.job.device);
  const bool depends_on_device = elsewhere && job.precision == "auto";
  const auto kept_precision = job.resolve_precision(hardware.prefers_bf16);
  if (kept_precision && !depends_on_device) fmt::print(stderr, "note: {}\n", *kept_precision);
  const Data data = job.open_data(Scan::kVerify);
  const std::int64_t checkpoint_step = job.match_checkpoint(data);
  const std::unique_ptr<Model> model = job.recipe->model();
  const std::vector<Parameter> parameters = model->parameters();
  const FlatLayout layout(parameters, model->optimisers(job.adam).size(), model->updates());
  if (job.init && checkpoint_step == 0) load_parameters(open_initial_weights(job), parameters);

  if (for_launcher) {
    protocol::Checked checked{hardware.gpus,
                              hardware.needs_mpi,
                              job.last_step(data),
                              checkpoint_step,
                              {"train.precision=" + job.precision},
                              footprint_of(job.identity(data))};
    // Every rank must find what this process found, or fail.
    checked.overrides.emplace_back(hardware.gpus > 0 ? "resources.device=cuda" : "resources.device=cpu");
    fmt::print("{}", json_line(encode(checked)));
    return;
  }
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Role::kTrained) count += parameter.tensor.numel();
  }
  fmt::print(
      "{} is sound: {} parameters, {} training and {} validation examples, {} steps an epoch, {} in all\n",
      job.settings.source().name, count, data.training->size(), data.validation ? data.validation->size() : 0,
      job.sampler(data).steps_per_epoch(), job.last_step(data));
  if (checkpoint_step > 0)
    fmt::print("{} has a checkpoint of step {}\n", job.job.dir.string(), checkpoint_step);
}

}  // namespace rebatch
