#include "launcher/job/history.h"

#include <fstream>

#include "common/error.h"

namespace rebatch {
namespace {

Sizes sizes_in(const Json& event) {
  return {event.at("micro_batch"), event.at("micro_ceiling"), event.at("eval_batch"),
          event.value("workers", 0)};
}

}  // namespace

History History::read(const fs::path& folder) {
  History history;
  const auto apply_line = [&](const std::string& line) {
    try {
      history.apply(Json::parse(line));
    } catch (const Json::exception&) {
      // A torn line.
    }
  };
  // Steps are nearly all of the file, and only the last of each stretch matters. The one before it stands in
  // if that is torn.
  std::array<std::string, 2> steps;
  const auto apply_steps = [&] {
    for (std::string& step : steps) {
      if (!step.empty()) apply_line(step);
      step.clear();
    }
  };
  std::ifstream stream(file(folder));
  for (std::string line; std::getline(stream, line);) {
    if (line.find("\"event\":") == std::string::npos) {
      steps[0].swap(steps[1]);
      steps[1].swap(line);
    } else {
      apply_steps();
      apply_line(line);
    }
  }
  apply_steps();
  return history;
}

void History::apply(const Json& event) {
  const std::string kind = event.value("event", "step");
  if (kind == "launch") {
    if (event.at("format") > kFormat)
      throw UserError("this run folder was written by a later rebatch; use that one");
    run_id = event.at("run_id");
    slurm_job = event.at("slurm_job");
    global_batch = event.at("global_batch");
    footprint = event.value("footprint", "");
    ending = reason = "";
    if (!attempts.empty() && !std::exchange(attempts.back().ended, true)) attempts.back().cause = "killed";
  } else if (kind == "attempt") {
    resources = event.at("resources");
    sizes = sizes_in(event);
    global_batch = event.value("global_batch", global_batch);
    attempts.push_back({sizes.micro, sizes.micro, event.at("world_size"), step, step});
    attempts.back().started = event.value("time", 0.0);
  } else if (kind == "end") {
    ending = event.at("state");
    reason = event.at("text");
    barren_requeues =
        event.value("requeue", false) && !event.value("progress", true) ? barren_requeues + 1 : 0;
    if (!attempts.empty()) attempts.back().ended = true;
  } else if (!attempts.empty()) {
    apply_to_attempt(kind, event);
  }
}

void History::apply_to_attempt(const std::string& kind, const Json& event) {
  constexpr std::size_t kSnapshotsKept = 4;
  AttemptRecord& attempt = attempts.back();
  if (kind == "step") {
    attempt.to_step = step = event.at("step");
    highest_step = std::max(highest_step, step);
    loss = event.at("loss");
  } else if (kind == "ready") {
    attempt.from_step = attempt.to_step = step = event.at("at_step");
    last_step = event.at("last_step");
    steps_per_epoch = event.at("steps_per_epoch");
    // Whatever lies beyond belongs to a history that has just been given up.
    std::erase_if(snapshots, [&](const auto& snapshot) { return snapshot.step > step; });
    if (checkpoint_step > step || event.at("source") == "checkpoint")
      checkpoint_step = event.at("source") == "checkpoint" ? step : 0;
  } else if (kind == "resize") {
    attempt.micro_batch = sizes.micro = event.at("micro_batch");
    ++attempt.resizes;
  } else if (kind == "checkpoint") {
    checkpoint_step = event.at("at_step");
  } else if (kind == "snapshot") {
    const protocol::Snapshot snapshot{event.at("path"), event.at("at_step")};
    snapshot_folders.insert(fs::path(snapshot.path).parent_path());
    snapshots.push_back(snapshot);
    if (snapshots.size() > kSnapshotsKept) snapshots.erase(snapshots.begin());
  } else if (kind == "validation") {
    if (event.at("best") == true) best_valid_loss = event.at("valid_loss");
  } else if (kind == "death") {
    attempt.cause = event.at("cause");
    attempt.text = event.at("text");
    attempt.ended = true;
    attempt.seconds = event.value("time", 0.0) - attempt.started;
    if (event.contains("micro_batch")) sizes = sizes_in(event);
  }
}

}  // namespace rebatch
