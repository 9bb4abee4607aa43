#include "launcher/script/checkpoints.h"

#include <glob.h>

#include <algorithm>
#include <cstring>
#include <memory>

namespace rebatch {

std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern) {
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&matches, globfree);
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, nullptr, &matches);
  std::vector<ScriptCheckpoint> found;
  for (std::size_t index = 0; index < matches.gl_pathc; ++index) {
    std::error_code gone;
    const auto written = fs::last_write_time(matches.gl_pathv[index], gone);
    if (!gone) found.push_back({matches.gl_pathv[index], written});
  }
  std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
    return a.written != b.written ? a.written > b.written : strverscmp(a.path.c_str(), b.path.c_str()) > 0;
  });
  return found;
}

}  // namespace rebatch
