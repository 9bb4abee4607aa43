#pragma once

#include <optional>
#include <string>

#include "common/files.h"
#include "common/size.h"

namespace rebatch {

// The memory cgroup of a process, v1 or v2. A cgroup can go at any moment, so every answer is optional.
class MemoryCgroup {
 public:
  // `root` stands for "/", so that tests can pass a tree of their own.
  static std::optional<MemoryCgroup> of(const std::string& process = "self", const fs::path& root = "/");

  // The least limit of this cgroup and its ancestors.
  std::optional<Bytes> limit() const;

  // What can still be allocated before the tightest of those limits. Page cache counts as free.
  std::optional<Bytes> available() const;

  // Processes killed for memory so far. Compare before and after.
  std::optional<std::int64_t> oom_kills() const;

  const fs::path& folder() const { return folder_; }
  bool is_v2() const { return v2_; }

 private:
  MemoryCgroup(fs::path mount, fs::path folder, bool v2);

  fs::path mount_;
  fs::path folder_;
  bool v2_;
};

}  // namespace rebatch
