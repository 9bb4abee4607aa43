#include "launcher/agent/heir.h"

#include <sstream>

#include "common/cause.h"
#include "launcher/slurm/requeue.h"

namespace rebatch::agent {

Heir::Heir(const fs::path& folder) {
  // The coordinator's connections may close a moment before its lock goes.
  for (int tries = 0; tries < 20 && Lease::holder(folder); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  journal_.emplace(folder);
}

std::string Heir::take(const std::string& lines) {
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

void Heir::end() {
  const std::string text = "got SIGTERM";
  journal_->append({{"event", "death"}, {"cause", cause_name(Cause::kPreempted)}, {"text", text}});
  journal_->append({{"event", "end"}, {"state", "interrupted"}, {"text", text}});
  journal_->sync();
  if (const auto allocation = Allocation::current())
    keep_job_output(*allocation, journal_->folder() / "logs");
}

}  // namespace rebatch::agent
