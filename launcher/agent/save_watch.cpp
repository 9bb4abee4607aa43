#include "launcher/agent/save_watch.h"

#include <fmt/format.h>

#include "common/clock.h"
#include "launcher/system/glob.h"
#include "launcher/system/process_tree.h"

namespace rebatch::agent {

std::optional<fs::path> SaveWatch::file_under_way(const std::vector<pid_t>& processes) {
  constexpr double kLongestPause = 10;
  std::vector<fs::path> files;
  for (const pid_t process : processes) {
    for (fs::path& file : files_being_written(process)) {
      if (!is_named_like_a_log(file)) files.push_back(std::move(file));
    }
  }
  if (files.empty()) return std::nullopt;

  std::error_code gone;
  std::vector<std::string> matches;
  for (const std::string& match : paths_matching(pattern_)) {
    if (const fs::path real = fs::canonical(match, gone); !gone) matches.push_back(real / "");
  }
  std::erase_if(files, [&](const fs::path& file) {
    const std::string path = file / "";
    return std::none_of(matches.begin(), matches.end(), [&](auto& match) { return path.starts_with(match); });
  });
  if (files.empty()) return std::nullopt;

  std::string seen;
  for (const fs::path& file : files) {
    seen += fmt::format("{} {} {}\n", file.string(), fs::file_size(file, gone),
                        fs::last_write_time(file, gone).time_since_epoch().count());
  }
  if (std::exchange(last_seen_, seen) != seen) last_change_ = std::chrono::steady_clock::now();
  return seconds_since(last_change_) < kLongestPause ? std::optional(files.front()) : std::nullopt;
}

}  // namespace rebatch::agent
