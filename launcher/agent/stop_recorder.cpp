#include "launcher/agent/stop_recorder.h"

#include <csignal>
#include <sstream>

#include "common/cause.h"
#include "common/clock.h"
#include "launcher/agent/node.h"
#include "launcher/slurm/requeue.h"

namespace rebatch::agent {

StopRecorder::StopRecorder(const Start& start)
    : job_{.dir = start.run_folder, .hook_timeout = start.hook_timeout} {
  if (!start.on_end.empty()) job_.on_end = start.on_end;
  // The coordinator's connections may close a moment before its lock goes.
  for (int tries = 0; tries < 20 && Lease::holder(job_.dir); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  journal_.emplace(job_.dir);
}

std::string StopRecorder::take(const std::string& lines) {
  const History& history = journal_->history();
  std::string replies;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    const Json message = Json::parse(line);
    const auto step = decode<protocol::StepDone>(message);
    if (decode<protocol::Confirm>(message)) {
      journal_->sync();
      replies += line + '\n';
    } else if (decode<protocol::Ended>(message)) {
      saved_ = true;
    } else if (const auto saved = decode<protocol::Saved>(message);
               step ? step->step > history.step
                    : saved && saved->durable && saved->step > history.checkpoint_step) {
      Recorder(*journal_, console_).record(0, message);
    }
  }
  return replies;
}

void StopRecorder::end() {
  const std::string text = "got SIGTERM";
  journal_->append(event::Death{std::string(cause_name(Cause::kPreempted)), text, journal_->history().sizes});
  journal_->append(event::End{"interrupted", text});
  journal_->sync();
  if (const auto allocation = Allocation::current())
    keep_job_output(*allocation, journal_->folder() / "logs");
  const History history = journal_->history();
  journal_.reset();
  hooks_.notice_end(history, 128 + SIGTERM);
}

void StopRecorder::await_hook() {
  for (const std::string& failure : hooks_.finish()) console_.say(failure);
}

void clear_node_after_stop(const Start& start) {
  constexpr auto kPoll = std::chrono::milliseconds(200);
  EventReader events(start.run_folder, EventReader::kFewestSteps);
  History history;
  const auto began = std::chrono::steady_clock::now();
  for (history.catch_up(events); history.ending.empty(); history.catch_up(events)) {
    if (seconds_since(began) > start.grace) return;
    std::this_thread::sleep_for(kPoll);
  }
  discard_snapshots({history.spent_snapshot_folders()});
  // The other nodes must have their turn before the step ends.
  if (start.environment.at("GROUP_WORLD_SIZE") != "1") std::this_thread::sleep_for(5 * kPoll);
}

}  // namespace rebatch::agent
