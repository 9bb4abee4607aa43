#include "launcher/script/resumption.h"

#include <algorithm>

#include "common/error.h"

namespace rebatch {

std::vector<ScriptCheckpoint> Resumption::find() const {
  return options_.checkpoints ? find_checkpoints(*options_.checkpoints, 2) : std::vector<ScriptCheckpoint>();
}

std::vector<std::string> Resumption::choose() {
  if (has_new_checkpoint()) given_up_.reset();
  known_ = find();
  if (!options_.resume_flag) return {};

  std::vector<std::string> lines;
  for (const ScriptCheckpoint& checkpoint : known_) {
    if (!checkpoint.flaw.empty()) {
      lines.push_back(fmt::format("skipping {}: {}", checkpoint.path, checkpoint.flaw));
    } else if (checkpoint != given_up_) {
      chosen_ = checkpoint;
      lines.push_back("resuming from " + checkpoint.path);
      return lines;
    }
  }
  if (!known_.empty()) {
    throw UserError("no whole checkpoint matches {} ({}: {}). To start from nothing, move what matches away",
                    *options_.checkpoints, known_.front().path, known_.front().flaw);
  }
  if (chosen_) {
    throw UserError("{} is gone, and nothing else matches {}. Run the command again to start from nothing",
                    chosen_->path, *options_.checkpoints);
  }
  return lines;
}

Words Resumption::words() const {
  return chosen_ ? resume_words(*options_.resume_flag, chosen_->path) : Words();
}

bool Resumption::has_new_checkpoint() const {
  const std::vector<ScriptCheckpoint> now = find();
  const auto newest =
      std::find_if(now.begin(), now.end(), [](auto& checkpoint) { return checkpoint.flaw.empty(); });
  return newest != now.end() && std::find(known_.begin(), known_.end(), *newest) == known_.end();
}

bool Resumption::is_being_written() const {
  constexpr auto kLongestPause = std::chrono::seconds(3);
  const std::vector<ScriptCheckpoint> now = find();
  return !now.empty() && !now.front().flaw.empty() && (known_.empty() || now.front() != known_.front()) &&
         fs::file_time_type::clock::now() - now.front().written < kLongestPause;
}

std::optional<fs::path> Resumption::stray(double seconds) const {
  if (!options_.resume_flag || !find().empty()) return std::nullopt;
  const auto span =
      std::chrono::duration_cast<fs::file_time_type::duration>(std::chrono::duration<double>(seconds));
  return find_stray_checkpoint(".", fs::file_time_type::clock::now() - span);
}

std::optional<std::string> Resumption::fall_back() {
  if (given_up_) return std::nullopt;
  given_up_ = chosen_;
  const ScriptCheckpoint& oldest = known_.back();
  return oldest.flaw.empty() && oldest != chosen_ ? std::optional(oldest.path) : std::nullopt;
}

}  // namespace rebatch
