#include "trainers/engine/storage/folders.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/environment.h"
#include "common/error.h"
#include "common/job/protocol.h"

namespace rebatch {
namespace {

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::exists(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
}

std::string snapshot_prefix(std::int64_t attempt) { return fmt::format("attempt-{}-step-", attempt); }

}  // namespace

fs::path Checkpoints::path(std::int64_t step) const {
  return folder() / fmt::format("step-{}.safetensors", step);
}

std::vector<StoredState> Checkpoints::newest_first() const {
  std::vector<StoredState> states;
  for (const fs::path& entry : entries_of(folder())) {
    const std::string stem = entry.stem();
    const auto step = parse_integer(stem.substr(stem.find('-') + 1));
    if (step && entry == path(*step)) states.push_back({entry, *step});
  }
  std::sort(states.begin(), states.end(), [](const auto& a, const auto& b) { return a.step > b.step; });
  return states;
}

bool Checkpoints::were_removed() const {
  return fs::exists(newest_weights()) && entries_of(folder()).empty();
}

void Checkpoints::prune(std::int64_t keep, std::int64_t best_step) const {
  for (const StoredState& state : newest_first()) {
    if (keep-- <= 0 && state.step != best_step) discard(state.path);
  }
}

void Checkpoints::sweep() const {
  for (const fs::path& place : {run_, folder()}) {
    for (const fs::path& entry : entries_of(place)) {
      if (entry.extension() == AtomicFile::kPartialSuffix &&
          entry.stem().stem().extension() == ".safetensors") {
        discard(entry);
      }
    }
  }
}

Snapshots::Snapshots(const fs::path& scratch, const std::string& run_id)
    : folder_(scratch / protocol::snapshot_folder_name(run_id)) {}

fs::path Snapshots::prepare(std::int64_t attempt, std::int64_t step) const {
  fs::create_directories(folder_.parent_path());
  if (mkdir(folder_.c_str(), 0700) != 0 && errno != EEXIST) throw_errno("cannot make {}", folder_.string());
  if (!is_private_folder(folder_)) throw UserError("{} belongs to someone else", folder_.string());
  return folder_ / fmt::format("{}{}.safetensors", snapshot_prefix(attempt), step);
}

void Snapshots::prune(std::int64_t attempt, std::int64_t first_step) const {
  const std::string prefix = snapshot_prefix(attempt);
  for (const fs::path& entry : entries_of(folder_)) {
    const std::string name = entry.filename();
    const auto step = name.starts_with(prefix)
                          ? parse_integer(name.substr(prefix.size(), name.find('.') - prefix.size()))
                          : std::nullopt;
    if (!step || *step < first_step) discard(entry);
  }
}

}  // namespace rebatch
