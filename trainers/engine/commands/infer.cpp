#include "common/error.h"
#include "trainers/engine/autocast.h"
#include "trainers/engine/commands/commands.h"
#include "trainers/engine/storage/folders.h"
#include "trainers/engine/storage/stamp.h"
#include "trainers/engine/storage/weights.h"
#include "trainers/engine/training_job.h"

namespace rebatch {
namespace {

SafetensorsFile open_weights(const fs::path& run, const std::string& which) {
  const Checkpoints folder(run);
  const fs::path path = fs::is_regular_file(run)                               ? run
                        : which == "best" && fs::exists(folder.best_weights()) ? folder.best_weights()
                                                                               : folder.newest_weights();
  if (!fs::exists(path)) {
    throw UserError("{} holds no model.safetensors; name a run folder that has reached its first checkpoint",
                    run.string());
  }
  SafetensorsFile file(path);
  if (!file.has_checksum()) {
    throw UserError("{} was not written by rebatch, so its model is unknown; name a run folder",
                    path.string());
  }
  file.verify();
  return file;
}

// The weights carry the settings that they were trained with, so inference needs no job file.
JobSource source_from(const fs::path& weights, const Json& identity, const std::string& device) {
  JobSource source{weights.string(), "/", "", {"run.dir=.", "resources.device=" + device}};
  for (const auto& item : identity.items())
    source.overrides.push_back(item.key() + "=" + item.value().dump());
  return source;
}

struct StoredRun {
  StoredRun(const Program& program, const fs::path& run, const InferOptions& options)
      : file(open_weights(run, options.weights)),
        stamp(Stamp::of(file)),
        job(source_from(file.path(), stamp.identity, options.device), program.models) {}

  Trained load(at::Device device) const {
    const std::shared_ptr<Model> model = job.recipe->model();
    const std::vector<Parameter> parameters = model->parameters();
    for (const Parameter& parameter : parameters) {
      parameter.tensor.set_requires_grad(false);
      parameter.tensor.set_data(parameter.tensor.to(device));
    }
    const std::string prefix(kWeightsPrefix);
    load_parameters(file, parameters,
                    file.tensors().contains(prefix + parameters.front().name) ? prefix : "");
    return {job.kind.name, job.recipe, model};
  }

  SafetensorsFile file;
  Stamp stamp;
  TrainingJob job;
};

void refuse_other_models_options(const ModelKind& kind, const InferOptions& options) {
  for (const auto& given : options.model_options) {
    const auto is_given = [&](const InferOption& option) { return option.name == given.first; };
    if (std::none_of(kind.infer_options.begin(), kind.infer_options.end(), is_given)) {
      throw UserError("--{} is no option of {}, the model of {}; --help names each option's models",
                      given.first, kind.name, options.run.string());
    }
  }
}

void infer_on(const Hardware& hardware, const Program& program, const StoredRun& run,
              const InferOptions& options) {
  const std::unique_ptr<Device> gpu = hardware.gpus > 0 ? hardware.open({.guard = true}) : nullptr;
  const at::Device device = gpu ? gpu->id() : at::kCPU;
  const bool bf16 =
      options.precision == "auto" ? run.job.bf16() && hardware.prefers_bf16 : options.precision == "bf16";
  const bool tf32 = gpu && gpu->allow_tf32(options.precision == "auto" ? run.job.allows_tf32()
                                                                       : options.precision != "fp32");
  const Trained trained = run.load(device);

  const Stamp& stamp = run.stamp;
  fmt::print("using {}: step {}{}, on the {} in {}\n", run.file.path().string(), stamp.step,
             stamp.valid_loss ? fmt::format(", the least validation loss ({:.5g})", *stamp.valid_loss) : "",
             gpu ? "GPU" : "CPU",
             bf16   ? "bf16"
             : tf32 ? "tf32"
                    : "fp32");
  std::fflush(stdout);
  const auto open_run = [&](const fs::path& other) {
    return StoredRun(program, other, options).load(device);
  };
  const Autocast autocast(device.type(), bf16);
  trained.recipe->infer(*trained.model,
                        {options.input, options.output, device, bf16, options.model_options, open_run});
}

}  // namespace

void infer(const Program& program, const InferOptions& options) {
  const at::NoGradGuard no_gradients;
  const StoredRun run(program, options.run, options);
  refuse_other_models_options(run.job.kind, options);
  const Hardware hardware = program.hardware(run.job.job.device);
  try {
    return infer_on(hardware, program, run, options);
  } catch (const std::exception& error) {
    if (!hardware.has_no_room || !hardware.has_no_room(error)) throw;
  }
  const char* problem = "the GPU has no room for this, perhaps because training holds it";
  if (options.device == "cuda") throw UserError("{}; leave out --device cuda to use the CPU", problem);
  fmt::print(stderr, "{}; moving to the CPU\n", problem);
  infer_on(program.hardware(DeviceChoice::kCpu), program, run, options);
}

}  // namespace rebatch
