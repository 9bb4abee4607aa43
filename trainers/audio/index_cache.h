// What is remembered of a folder between starts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/files.h"

namespace rebatch {

// A file or a folder, as it was when it was last looked at.
struct IndexEntry {
  std::string name;
  std::int64_t bytes = -1;
  std::int64_t modified = 0;  // nanoseconds
  std::int64_t frames = 0;    // 0 unless the file was found to be good
  int rate = 0;

  bool operator==(const IndexEntry&) const = default;
};

// Both are sorted by name.
struct CachedIndex {
  std::vector<IndexEntry> folders;
  std::vector<IndexEntry> files;

  bool operator==(const CachedIndex&) const = default;
};

// A 64-bit hash in hexadecimal.
std::string digest(std::string_view bytes);

// Empty if there is none, or it is damaged.
CachedIndex load_index(const fs::path& folder);
// A failure costs only time at the next start, so it is a note on stderr.
void store_index(const fs::path& folder, const CachedIndex& index);

}  // namespace rebatch
