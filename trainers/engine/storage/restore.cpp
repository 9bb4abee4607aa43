#include "trainers/engine/storage/restore.h"

#include "common/error.h"
#include "trainers/engine/storage/folders.h"
#include "trainers/engine/storage/stamp.h"

namespace rebatch {
namespace {

struct Candidate : StoredState {
  bool durable;
};

// Oldest first. Only rank 0 reads the shared folder, whose listing may lag on other nodes.
std::vector<Candidate> candidates_of(const Placement& placement, const fs::path& run,
                                     const protocol::Assignment& assignment) {
  std::vector<Candidate> candidates;
  for (const auto& [path, step] : assignment.snapshots) {
    if (placement.local_rank == 0 && is_private_folder(fs::path(path).parent_path()) && fs::exists(path)) {
      candidates.push_back({{path, step}, false});
    }
  }
  if (placement.rank == 0) {
    for (const StoredState& state : Checkpoints(run).newest_first()) candidates.push_back({state, true});
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const auto& a, const auto& b) { return a.step < b.step; });
  return candidates;
}

// Returns whether the state is of a run in fp32. Before its first checkpoint only a snapshot shows that.
bool load_candidate(TrainingState& state, const Candidate& candidate, const std::string& run_id,
                    Json identity) {
  const SafetensorsFile file(candidate.path);
  file.verify();
  const Stamp stamp = Stamp::of(file);
  if (stamp.step != candidate.step)
    throw DamagedFile(file.path(), fmt::format("it holds step {}", stamp.step));
  const bool in_fp32 = stamp.identity.value("train.precision", Json()) == "fp32";
  if (in_fp32 && identity["train.precision"] == "tf32") identity["train.precision"] = "fp32";
  if (const auto key = differing_key(identity, stamp.identity)) {
    throw UserError("{} was written with another {}", file.path().string(), *key);
  }
  if (!candidate.durable && stamp.run_id != run_id)
    throw UserError("{} is of another run", file.path().string());
  state.load(file);
  return in_fp32;
}

// A damaged checkpoint is kept for the user to look at, under a name that pruning does not count.
void set_aside(const std::vector<fs::path>& damaged, bool found_sound_state) {
  // The state before a lone checkpoint is the start. Several that are all damaged point at the storage.
  if (!found_sound_state && damaged.size() > 1) {
    throw UserError(
        "every checkpoint in {} is damaged. Bring one back from a copy, or start a new run.dir with "
        "train.init set to this one's model.safetensors",
        damaged.front().parent_path().string());
  }
  for (const fs::path& path : damaged) fs::rename(path, path.string() + ".damaged");
}

}  // namespace

SafetensorsFile open_initial_weights(const TrainingJob& job) {
  try {
    SafetensorsFile file(job.init.value());
    if (file.has_checksum()) file.verify();
    return file;
  } catch (const std::runtime_error& error) {
    job.settings.reject("train.init", fmt::format("must be a safetensors file of weights: {}", error.what()));
  }
}

Restored restore(TrainingState& state, Team& team, Channel& channel, const TrainingJob& job,
                 const protocol::Assignment& assignment, const Json& identity) {
  const Placement& placement = team.placement();
  std::vector<Candidate> candidates = candidates_of(placement, job.job.dir, assignment);
  std::vector<fs::path> damaged;
  const auto newest = [&] { return candidates.empty() ? 0 : candidates.back().step; };

  while (const std::int64_t step = team.max(newest())) {
    const auto holder = static_cast<int>(team.min(newest() == step ? placement.rank : placement.world));
    enum Loaded { kNothing, kSnapshot, kCheckpoint } loaded = kNothing;
    bool in_fp32 = false;
    if (holder == placement.rank) {
      const Candidate candidate = candidates.back();
      candidates.pop_back();
      try {
        in_fp32 = load_candidate(state, candidate, assignment.run_id, identity);
        loaded = candidate.durable ? kCheckpoint : kSnapshot;
      } catch (const std::runtime_error& error) {
        // A checkpoint that is sound, or that cannot be read just now, must not be trained over.
        if (candidate.durable && dynamic_cast<const DamagedFile*>(&error) == nullptr) throw;
        if (candidate.durable) damaged.push_back(candidate.path);
        channel.note(fmt::format("{}; going back to the state before it", error.what()));
      }
    }
    const std::int64_t source = team.max(loaded);
    if (source == kNothing) continue;
    team.broadcast(state.values(), holder);
    state.set_step(step);
    set_aside(damaged, true);
    return {source == kCheckpoint ? "checkpoint" : "snapshot",
            team.max(in_fp32 ? 1 : 0) == 1 && job.precision == "tf32"};
  }

  set_aside(damaged, false);
  if (team.leads()) job.init ? state.load_weights(open_initial_weights(job)) : state.initialise(job.seed);
  team.broadcast(state.values(), 0);
  return {};
}

}  // namespace rebatch
