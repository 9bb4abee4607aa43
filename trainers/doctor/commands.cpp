#include "trainers/doctor/commands.h"

#include <ATen/ATen.h>
#include <CLI/CLI.hpp>
#include <c10/util/ScopeExit.h>
#include <fcntl.h>

#include <thread>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/job/gpu_trial.h"
#include "trainers/doctor/small_jobs.h"
#include "trainers/engine/error_text.h"
#include "trainers/engine/gpu_check/comparison.h"
#include "trainers/models/all.h"

namespace rebatch {
namespace {

constexpr auto kTrialPatience = std::chrono::seconds(60);

void tell_doctor(const gpu_trial::Tried& tried) {
  fmt::print("{}", json_line(encode(tried)));
  std::fflush(stdout);
}

// Empty, after saying why, if there is none to use.
std::unique_ptr<Device> open_trial_gpu(const Placement& placement) {
  try {
    return find_hardware(DeviceChoice::kCuda)
        .open({.placement = placement, .guard = true, .patience = kTrialPatience});
  } catch (const std::exception& error) {
    tell_doctor({false, false, fmt::format("rebatch-train cannot use the GPU: {}", first_line(error))});
    return nullptr;
  }
}

void check_models() {
  const std::unique_ptr<Device> gpu = open_trial_gpu({});
  if (!gpu) return;
  const std::unique_ptr<Device> cpu = cpu_hardware().open({.guard = true});
  std::string folder = fs::temp_directory_path() / "rebatch-doctor-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw_errno("cannot make {}", folder);
  const auto tidy = c10::make_scope_exit([&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  });
  // The data's index is of no use afterwards.
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);

  const std::vector<ModelKind> kinds = built_in_models();
  for (JobSource& source : write_small_jobs(folder)) {
    const TrainingJob job(std::move(source), kinds);
    const Data data = job.open_data(Scan::kVerify);
    const std::unique_ptr<Model> model = job.recipe->model();
    TrainingState state(*model, *gpu, job.adam, true);
    state.initialise(job.seed);
    const auto [outcome, text] =
        compare_with_cpu({job, *data.training, job.sampler(data), *model, state, *gpu, *cpu}, [] {});
    tell_doctor({outcome != Comparison::Outcome::kNotMade, outcome == Comparison::Outcome::kAgrees, text});
  }
}

// The file is written in place, since NFS may hide a new name from other nodes for a minute.
void share_through(const fs::path& file, int rank, std::vector<std::uint8_t>& bytes) {
  if (rank == 0) {
    if (!write_all(open_file(file, O_WRONLY).get(), std::string(bytes.begin(), bytes.end())))
      throw_errno("cannot write {}", file.string());
    return;
  }
  for (const auto start = std::chrono::steady_clock::now();
       std::chrono::steady_clock::now() - start < kTrialPatience;) {
    const std::string text = read_file(file).value_or("");
    if (text.size() == bytes.size()) return bytes.assign(text.begin(), text.end());
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  throw UserError("rank 0 left no word in {}", file.string());
}

gpu_trial::Tried time_sums(Device& gpu, Collective& collective, int world) {
  constexpr std::int64_t kValues = 16 << 20;
  constexpr int kTimed = 3;
  const at::Tensor values = gpu.allocate(kValues);
  double best = INFINITY;
  // The first sum also waits for the slowest rank to arrive.
  for (int round = 0; round <= kTimed; ++round) {
    values.fill_(1);
    gpu.wait();
    const auto start = std::chrono::steady_clock::now();
    collective.sum(values.data_ptr<float>(), kValues);
    collective.wait();
    if (round > 0) best = std::min(best, seconds_since(start));
    if (!values.eq(world).all().item<bool>())
      return {true, false, fmt::format("{} gives a wrong sum", collective.transport())};
  }
  const auto bytes = static_cast<Bytes>(values.nbytes());
  return {true, true,
          fmt::format("{} sums {} among {} GPUs in {:.1f} ms ({:.1f} GB/s)", collective.transport(),
                      format_size(bytes), world, 1e3 * best, static_cast<double>(bytes) / best / 1e9)};
}

void time_reduction(const fs::path& meeting) {
  const auto number = [](const char* name, int fallback) {
    return static_cast<int>(env_integer(name).value_or(fallback));
  };
  const int world = number("SLURM_STEP_NUM_TASKS", 1);
  const Placement placement{number("SLURM_PROCID", 0), world, number("SLURM_LOCALID", 0),
                            world / number("SLURM_STEP_NUM_NODES", 1)};
  const std::unique_ptr<Device> gpu = open_trial_gpu(placement);
  if (!gpu) return;
  try {
    const auto collective = gpu->connect(
        [&](std::vector<std::uint8_t>& bytes) { share_through(meeting, placement.rank, bytes); });
    const gpu_trial::Tried tried = time_sums(*gpu, *collective, world);
    if (placement.rank == 0 || !tried.passed) tell_doctor(tried);
  } catch (const std::exception& error) {
    tell_doctor({true, false, error_text(error)});
  }
}

}  // namespace

void add_doctor_commands(CLI::App& app) {
  app.add_subcommand(gpu_trial::kCheckModels)->group("")->callback(check_models);
  const auto meeting = std::make_shared<fs::path>();
  CLI::App* reduction = app.add_subcommand(gpu_trial::kTimeReduction)->group("");
  reduction->add_option("FILE", *meeting)->required();
  reduction->callback([meeting] { time_reduction(*meeting); });
}

}  // namespace rebatch
