// For loading.py: draws a Demucs job's batches as a rank does, and prints the examples per second of CPU
// time.
#include <fmt/format.h>

#include <ctime>

#include "trainers/engine/loader.h"
#include "trainers/engine/training_job.h"
#include "trainers/models/demucs/demucs.h"

int main(int argc, char** argv) try {
  using namespace rebatch;
  if (argc < 3) throw std::invalid_argument("usage: load-examples JOB.toml BATCHES [KEY=VALUE]...");
  const std::int64_t batches = std::stoll(argv[2]);
  const TrainingJob job(JobSource::read(argv[1], {argv + 3, argv + argc}), {demucs_kind()});
  const Data data = job.open_data(Scan::kTrustIndex);
  const Sampler sampler = job.sampler(data);
  const std::clock_t start = std::clock();
  Loader loader(8);
  const auto count = [](const std::vector<Example>& batch) { return std::ssize(batch); };
  std::int64_t examples = 0;
  for (std::int64_t step = 1; step <= batches; ++step) {
    const auto draw = [&](std::int64_t position) { return data.training->draw({sampler, step, position}); };
    examples += loader.load({0, sampler.batch_size(step)}, draw, count).get();
  }
  fmt::print("{}\n", static_cast<double>(examples) * CLOCKS_PER_SEC / (std::clock() - start));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
