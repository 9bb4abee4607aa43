#include "launcher/system/glob.h"

#include <glob.h>

#include <memory>
#include <set>

namespace rebatch {

std::vector<std::string> paths_matching(const std::string& pattern) {
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&matches, globfree);
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, nullptr, &matches);
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

bool is_named_like_a_log(const fs::path& file) {
  static const std::set<fs::path> kEndings{".log", ".txt", ".md",    ".out",  ".err",
                                           ".csv", ".tsv", ".jsonl", ".wandb"};
  return kEndings.contains(file.extension()) || file.filename().string().starts_with("events.out.tfevents");
}

}  // namespace rebatch
