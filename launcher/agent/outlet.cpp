#include "launcher/agent/outlet.h"

#include <fcntl.h>

#include <algorithm>

namespace rebatch::agent {

Fd open_log(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  return Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

Outlet::Outlet(Route route, int console)
    : route_(std::move(route)),
      console_(console),
      file_(open_log(route_.file)),
      matches_(open_log(route_.matches_file)) {}

void Outlet::write(std::string_view bytes) {
  constexpr std::size_t kLongestLine = 256 * kKiB;
  if (file_) write_all(file_.get(), bytes);
  if (route_.hidden) return;
  if (route_.prefix.empty()) {
    write_all(console_, bytes);
    return;
  }
  // A progress bar ends its lines with a carriage return.
  const std::size_t end = bytes.find_last_of("\r\n") + 1;
  if (end > 0) write_lines(std::exchange(unfinished_line_, {}).append(bytes.substr(0, end)));
  if (unfinished_line_.append(bytes.substr(end)).size() > kLongestLine) finish();
}

void Outlet::write_lines(std::string_view lines) {
  std::string shown;
  while (!lines.empty()) {
    const std::size_t end = std::min(lines.find('\n'), lines.size() - 1) + 1;
    const std::string_view line = lines.substr(0, end);
    const std::size_t start = shown.size();
    shown.append(route_.prefix).append(line);
    const auto is_in_line = [&](const std::string& text) { return line.find(text) != line.npos; };
    if (std::any_of(route_.matches.begin(), route_.matches.end(), is_in_line))
      write_all(matches_.get(), std::string_view(shown).substr(start));
    lines.remove_prefix(end);
  }
  write_all(console_, shown);
}

}  // namespace rebatch::agent
