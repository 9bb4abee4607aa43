#include "trainers/engine/training_job.h"

#include "common/error.h"
#include "trainers/engine/storage/folders.h"
#include "trainers/engine/storage/stamp.h"

namespace rebatch {
namespace {

const ModelKind& chosen_kind(Settings& settings, const std::vector<ModelKind>& kinds) {
  Settings::List names;
  for (const ModelKind& kind : kinds) names.push_back(kind.name);
  settings.require("train.model");
  return kinds[std::find(names.begin(), names.end(), settings.choice("train.model", names)) - names.begin()];
}

bool affects_result(const std::string& key) {
  for (const char* table : {"data.", "model.", "augment.", "loss."}) {
    if (key.starts_with(table)) return true;
  }
  return key == "batch.global" || key == "batch.group" || key == "train.model" || key == "train.seed" ||
         key == "train.learning_rate" || key == "train.beta1" || key == "train.beta2";
}

// The stamp of the newest checkpoint that `accept` does not find damaged.
template <typename Accept>
std::optional<Stamp> newest_stamp(const fs::path& run, const Accept& accept) {
  for (const StoredState& state : Checkpoints(run).newest_first()) {
    try {
      const SafetensorsFile file(state.path);
      Stamp stamp = Stamp::of(file);
      accept(file, stamp);
      return stamp;
    } catch (const DamagedFile&) {
      // Restoring reports it.
    }
  }
  return std::nullopt;
}

}  // namespace

TrainingJob::TrainingJob(JobSource source, const std::vector<ModelKind>& kinds)
    : settings(std::move(source)), job(Job::read(settings)), kind(chosen_kind(settings, kinds)) {
  epochs = settings.integer("train.epochs", kind.defaults.epochs, {1});
  max_steps = settings.integer("train.max_steps", {1});
  if (!max_steps) max_steps = kind.defaults.max_steps;
  repeat = settings.integer("data.repeat", 1, {1, 1'000'000});
  sample_every = settings.integer("train.sample_every", {0});
  if (!sample_every) sample_every = kind.defaults.sample_every;
  adam = {settings.number("train.learning_rate", kind.defaults.learning_rate, {0}),
          settings.number("train.beta1", kind.defaults.beta1, {0, 0.999999}),
          settings.number("train.beta2", kind.defaults.beta2, {0, 0.999999})};
  seed = settings.integer("train.seed", kind.defaults.seed, {0, std::numeric_limits<std::int64_t>::max()});
  precision = settings.choice("train.precision", {"auto", "bf16", "tf32", "fp32"});
  check_gpu = settings.flag("train.check_gpu", true);
  init = settings.path("train.init");
  recipe = kind.recipe(settings);
  settings.reject_unknown();
}

std::optional<std::string> TrainingJob::resolve_precision(bool device_prefers_bf16) {
  const bool open = precision == "auto";
  if (!open && precision != "tf32") return std::nullopt;
  if (open) precision = device_prefers_bf16 ? "bf16" : "fp32";
  const std::string wanted = precision;
  newest_stamp(job.dir, [&](const SafetensorsFile& file, const Stamp& stamp) {
    const Json stored = stamp.identity.value("train.precision", Json());
    if (stored != wanted) file.verify();
    if (open || stored == "fp32") precision = stored;
  });
  if (precision == wanted) return std::nullopt;
  return describe_kept_precision(precision, wanted);
}

std::string describe_kept_precision(const std::string& kept, const std::string& wanted) {
  return fmt::format("this run began in {0}, so it goes on in {0}; a new run.dir would be in {1}", kept,
                     wanted);
}

Data TrainingJob::open_data(Scan scan) const {
  Data data{recipe->training_set(scan), recipe->validation_set(scan)};
  if (data.training->size() == 0) settings.reject("data.train", "holds no examples");
  if (data.validation && data.validation->size() == 0) settings.reject("data.valid", "holds no examples");
  if (sampler(data).steps_per_epoch() == 0) {
    settings.reject("batch.global", fmt::format("is more than the {} examples of an epoch, and {} takes only "
                                                "full batches; lower it, or raise data.repeat",
                                                data.training->size() * repeat, kind.name));
  }
  if (sample_every != 0) data.samples = recipe->sample_set(scan);
  return data;
}

std::int64_t TrainingJob::last_step(const Data& data) const {
  constexpr std::int64_t kEndless = std::int64_t{1} << 53;
  const std::int64_t each = sampler(data).steps_per_epoch();
  const std::int64_t steps = std::min(epochs, kEndless / each) * each;
  return std::min(steps, max_steps.value_or(steps));
}

Json TrainingJob::identity(const Data& data) const {
  Json identity{{"train.precision", precision}, {"data.train", data.training->fingerprint()}};
  if (data.validation) identity["data.valid"] = data.validation->fingerprint();
  for (const auto& setting : settings.resolved()) {
    if (!affects_result(setting.first)) continue;
    std::visit(
        [&]<typename T>(const T& value) {
          if constexpr (!std::is_same_v<T, std::monostate>) identity[setting.first] = value;
        },
        setting.second);
  }
  // Checkpoints that lack the key were made with this value.
  if (repeat == 1) identity.erase("data.repeat");
  return identity;
}

std::int64_t TrainingJob::match_checkpoint(const Data& data) const {
  const Json own = identity(data);
  const auto stamp = newest_stamp(job.dir, [&](const SafetensorsFile& file, const Stamp& stored) {
    const auto key = differing_key(own, stored.identity);
    // A run at its end is not started again, so this is the only look that its checkpoint gets.
    if (key || stored.step >= last_step(data)) file.verify();
    if (!key) return;
    const bool is_data = *key == "data.train" || *key == "data.valid";
    settings.reject(
        *key,
        fmt::format("{} in {}. Put it back to go on, or choose another run.dir (train.init can "
                    "start it from these weights)",
                    is_data ? "holds other files than it did for the checkpoint"
                            : fmt::format("is {}, but {} for the checkpoint", own.value(*key, Json()).dump(),
                                          stored.identity.value(*key, Json()).dump()),
                    job.dir.string()));
  });
  if (Checkpoints(job.dir).were_removed()) {
    settings.reject(
        "run.dir",
        fmt::format("has weights and no checkpoint to go on from, and a new run would replace them. "
                    "Choose another folder than {}, or remove its *.safetensors",
                    job.dir.string()));
  }
  return stamp ? stamp->step : 0;
}

}  // namespace rebatch
