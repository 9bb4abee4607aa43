#pragma once

#include <cstdlib>
#include <map>

#include "common/files.h"

namespace rebatch {

// A folder of files that goes with the test.
class TemporaryTree {
 public:
  explicit TemporaryTree(const std::map<std::string, std::string>& files = {}) {
    std::string pattern = fs::temp_directory_path() / "rebatch-test-XXXXXX";
    root_ = mkdtemp(pattern.data());
    for (const auto& [name, text] : files) put(name, text);
  }
  TemporaryTree(const TemporaryTree&) = delete;
  TemporaryTree& operator=(const TemporaryTree&) = delete;
  ~TemporaryTree() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  const fs::path& root() const { return root_; }

  fs::path put(const std::string& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    replace_file(root_ / name, text, Sync::kNo);
    return root_ / name;
  }

 private:
  fs::path root_;
};

}  // namespace rebatch
