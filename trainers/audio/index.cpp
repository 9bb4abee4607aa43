#include "trainers/audio/index.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/error.h"
#include "trainers/audio/index_cache.h"
#include "trainers/audio/listing.h"
#include "trainers/audio/parallel.h"
#include "trainers/audio/progress.h"

namespace rebatch {
namespace {

// More than there may be cores: on a network file system they mostly wait.
constexpr int kIndexThreads = 16;

IndexEntry stamp(const std::string& folder, const std::string& name) {
  struct stat status {};
  if (stat((folder + name).c_str(), &status) != 0) return {name};
  return {name, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

std::vector<IndexEntry> stamp_all(const std::string& folder, const std::vector<std::string>& names) {
  std::vector<IndexEntry> entries(names.size());
  for_each_index(std::ssize(names), kIndexThreads,
                 [&](std::int64_t i) { entries[i] = stamp(folder, names[i]); });
  return entries;
}

bool looks_current(const std::string& folder, const CachedIndex& cached) {
  return !cached.files.empty() &&
         std::ranges::all_of(cached.files, [](const IndexEntry& file) { return file.frames > 0; }) &&
         std::ranges::all_of(cached.folders,
                             [&](const IndexEntry& was) { return stamp(folder, was.name) == was; });
}

// Fills in the files that are as they were, and returns the others.
std::vector<IndexEntry*> take_known(std::vector<IndexEntry>& files, const std::vector<IndexEntry>& known) {
  std::vector<IndexEntry*> unknown;
  for (IndexEntry& file : files) {
    const auto was = std::ranges::lower_bound(known, file.name, {}, &IndexEntry::name);
    if (was != known.end() && was->name == file.name && was->bytes == file.bytes &&
        was->modified == file.modified && was->frames > 0) {
      file = *was;
    } else {
      unknown.push_back(&file);
    }
  }
  return unknown;
}

// Returns what is wrong with the bad ones.
std::vector<std::string> inspect_all(const std::string& folder, const std::vector<IndexEntry*>& entries) {
  std::vector<std::string> problems(entries.size());
  Progress progress("indexing " + fs::path(folder).parent_path().filename().string(), std::ssize(entries));
  for_each_index(std::ssize(entries), kIndexThreads, [&](std::int64_t i) {
    try {
      const AudioFile file = inspect_audio(folder + entries[i]->name);
      entries[i]->frames = file.frames;
      entries[i]->rate = file.rate;
    } catch (const UserError& error) {
      problems[i] = error.what();
    }
    progress.advance();
  });
  std::erase(problems, "");
  return problems;
}

CachedIndex rescan(const std::string& folder, const CachedIndex& cached) {
  const Listing listing = list_audio(folder);
  CachedIndex fresh{stamp_all(folder, listing.folders), stamp_all(folder, listing.files)};
  const std::vector<std::string> problems = inspect_all(folder, take_known(fresh.files, cached.files));
  // Stored even with bad files in it, so that mending one does not cost a whole scan.
  if (fresh != cached) store_index(folder, fresh);
  report_problems(fmt::format("replace or remove these files of {}", folder), problems);
  return fresh;
}

}  // namespace

AudioIndex index_audio(const fs::path& folder, Recheck recheck) {
  AudioIndex index{.folder = folder / ""};
  CachedIndex entries = load_index(index.folder);
  if (recheck == Recheck::kFiles || !looks_current(index.folder, entries))
    entries = rescan(index.folder, entries);
  index.files.reserve(entries.files.size());
  for (const IndexEntry& file : entries.files)
    index.files.push_back({index.folder + file.name, file.frames, file.rate});
  return index;
}

}  // namespace rebatch
