#include "launcher/workload/resumption.h"

#include <algorithm>

#include "common/error.h"

namespace rebatch {

std::vector<ScriptCheckpoint> Resumption::find() const {
  return options_.checkpoints ? find_checkpoints(*options_.checkpoints) : std::vector<ScriptCheckpoint>();
}

bool Resumption::is_usable(const ScriptCheckpoint& checkpoint) const {
  return checkpoint.is_whole() &&
         std::find(abandoned_.begin(), abandoned_.end(), checkpoint) == abandoned_.end();
}

// One that was too old to be listed before may come into the list when the script deletes others.
bool Resumption::is_new(const ScriptCheckpoint& checkpoint) const {
  const auto is_older = [&](const ScriptCheckpoint& known) { return checkpoint.written < known.written; };
  return std::find(known_.begin(), known_.end(), checkpoint) == known_.end() &&
         (known_.empty() || !std::all_of(known_.begin(), known_.end(), is_older));
}

bool Resumption::would_resume() const {
  return options_.checkpoints ? !find().empty() : options_.resumes_itself;
}

std::vector<std::string> Resumption::choose() {
  known_ = find();
  if (!options_.is_told_to_resume()) return {};

  std::vector<std::string> lines;
  for (const ScriptCheckpoint& checkpoint : known_) {
    if (!checkpoint.is_whole()) {
      lines.push_back(fmt::format("skipping {}: {}", checkpoint.path, checkpoint.flaw));
    } else if (is_usable(checkpoint)) {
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

bool Resumption::has_new_checkpoint() const {
  return std::ranges::any_of(find(), [&](auto& found) { return found.is_whole() && is_new(found); });
}

bool Resumption::has_cut_a_checkpoint() const {
  return std::ranges::any_of(find(), [&](auto& found) { return found.is_unfinished && is_new(found); });
}

bool Resumption::is_being_written() const {
  constexpr auto kLongestPause = std::chrono::seconds(3);
  return std::ranges::any_of(find(), [&](const ScriptCheckpoint& found) {
    return found.is_unfinished && is_new(found) &&
           fs::file_time_type::clock::now() - found.written < kLongestPause;
  });
}

std::optional<fs::path> Resumption::stray(double seconds) const {
  if (!options_.is_told_to_resume() || !find().empty()) return std::nullopt;
  const auto span =
      std::chrono::duration_cast<fs::file_time_type::duration>(std::chrono::duration<double>(seconds));
  return find_stray_checkpoint(".", fs::file_time_type::clock::now() - span);
}

std::optional<std::string> Resumption::older() const {
  const auto other = std::find_if(known_.begin(), known_.end(), [&](auto& checkpoint) {
    return is_usable(checkpoint) && checkpoint != chosen_;
  });
  return other != known_.end() && options_.is_told_the_path() ? std::optional(other->path) : std::nullopt;
}

fs::path Resumption::abandon(const fs::path& folder) {
  std::error_code error;
  const fs::path source = fs::canonical(chosen_->path, error);
  fs::path copy = folder / source.filename();
  if (!error) fs::create_directories(folder, error);
  if (!error) fs::copy(source, copy, fs::copy_options::recursive, error);
  if (error) {
    const std::string reason = error.message();
    fs::remove_all(folder, error);
    throw UserError("cannot keep a copy of {} in {} ({}), so stopping. To go on without it, move it away",
                    chosen_->path, folder.string(), reason);
  }
  abandoned_.push_back(*chosen_);
  return copy;
}

}  // namespace rebatch
