#pragma once

#include "common/job/job.h"
#include "common/job/message.h"
#include "trainers/engine/model.h"

namespace rebatch {

struct Data {
  std::unique_ptr<Dataset> training;
  std::unique_ptr<Dataset> validation;  // may be null
  std::unique_ptr<Dataset> samples;     // may be null
};

// A whole job file, read and judged.
struct TrainingJob {
  TrainingJob(JobSource source, const std::vector<ModelKind>& kinds);

  // A precision that the file leaves open is that of the run's checkpoints, or else the device's faster one.
  // A run that began in fp32 also stays so if the file says tf32. Returns what to tell the user, if the
  // checkpoint made a difference.
  std::optional<std::string> resolve_precision(bool device_prefers_bf16);
  bool bf16() const { return precision == "bf16"; }
  // In bf16 too, for the products that stay in fp32.
  bool allows_tf32() const { return precision != "fp32"; }

  Data open_data(Scan scan) const;
  Sampler sampler(const Data& data) const {
    return {seed, data.training->size(), job.global_batch, repeat, kind.defaults.full_batches};
  }
  std::int64_t last_step(const Data& data) const;
  // Every key that affects the result, with its value. Data sets stand as their fingerprints.
  Json identity(const Data& data) const;
  // Throws UserError, with the key, unless the run folder's newest sound checkpoint is of this job.
  // Returns its step, or 0.
  std::int64_t match_checkpoint(const Data& data) const;

  Settings settings;
  Job job;
  const ModelKind& kind;
  std::shared_ptr<const Recipe> recipe;
  std::int64_t epochs;
  std::optional<std::int64_t> max_steps;
  std::int64_t repeat;
  std::optional<std::int64_t> sample_every;  // 0 turns samples off
  Adam adam;
  std::uint64_t seed;
  std::string precision;
  bool check_gpu;
  std::optional<fs::path> init;
};

std::string describe_kept_precision(const std::string& kept, const std::string& wanted);

}  // namespace rebatch
