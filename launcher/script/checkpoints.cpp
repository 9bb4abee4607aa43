#include "launcher/script/checkpoints.h"

#include <glob.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <set>

namespace rebatch {
namespace {

// A folder is as new as the newest thing in it.
fs::file_time_type time_written(const fs::path& path, std::error_code& gone) {
  fs::file_time_type newest = fs::last_write_time(path, gone);
  std::error_code ignored;
  std::optional<fs::file_time_type> inside;
  for (fs::directory_iterator entry(path, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    inside = std::max(inside, std::optional(entry->last_write_time(ignored)));
  }
  return inside.value_or(newest);
}

// torch.save and numpy.savez write zip archives, whose table of contents comes last.
bool is_cut_archive(const fs::path& path, std::streamoff size) {
  constexpr std::streamoff kLongestEnding = 22 + 65535;
  std::ifstream file(path, std::ios::binary);
  std::string bytes(4, '\0');
  if (!file.read(bytes.data(), 4) || bytes != "PK\3\4") return false;
  bytes.resize(std::min(size, kLongestEnding));
  file.seekg(size - std::ssize(bytes)).read(bytes.data(), std::ssize(bytes));
  return bytes.find("PK\5\6") == std::string::npos;
}

std::string flaw_of(const fs::path& path) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(path / name, ignored); };
  const std::set<fs::path> temporary{".tmp", ".part", ".partial"};
  if (temporary.contains(path.extension())) return "it is a temporary file";
  if (fs::is_empty(path, ignored)) return "it is empty";
  if (!fs::is_directory(path, ignored)) {
    return is_cut_archive(path, static_cast<std::streamoff>(fs::file_size(path, ignored))) ? "it is cut short"
                                                                                           : "";
  }
  // The Hugging Face Trainer writes its state last.
  if (has("checkpoint-is-incomplete.txt")) return "it is marked as incomplete";
  const bool of_trainer = has("training_args.bin") || (has("config.json") && has("model.safetensors"));
  const bool named_so = (path / "").parent_path().filename().string().starts_with("checkpoint-");
  if (of_trainer && named_so && !has("trainer_state.json")) return "it has no trainer_state.json";
  return "";
}

}  // namespace

std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern, int whole) {
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&matches, globfree);
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, nullptr, &matches);
  std::vector<ScriptCheckpoint> found;
  for (std::size_t index = 0; index < matches.gl_pathc; ++index) {
    std::error_code gone;
    const auto written = time_written(matches.gl_pathv[index], gone);
    if (!gone) found.push_back({matches.gl_pathv[index], written});
  }
  std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
    return a.written != b.written ? a.written > b.written : strverscmp(a.path.c_str(), b.path.c_str()) > 0;
  });

  // A folder that lacks the state which its older neighbour has is unfinished too, however little it holds.
  const auto has_state = [](const ScriptCheckpoint& checkpoint) {
    std::error_code ignored;
    return fs::exists(fs::path(checkpoint.path) / "trainer_state.json", ignored);
  };
  auto next = found.begin();
  for (; next != found.end() && whole > 0; ++next) {
    next->flaw = flaw_of(next->path);
    if (next->flaw.empty() && next + 1 != found.end() && !has_state(*next) && has_state(next[1])) {
      next->flaw = "it has no trainer_state.json";
    }
    if (next->flaw.empty()) --whole;
  }
  found.erase(next, found.end());
  return found;
}

std::optional<fs::path> find_stray_checkpoint(const fs::path& folder, fs::file_time_type since) {
  constexpr int kMostEntries = 100'000;
  constexpr int kDeepest = 5;
  const std::set<fs::path> endings{".pt", ".pth",   ".ckpt",    ".safetensors",
                                   ".h5", ".keras", ".msgpack", ".distcp"};
  std::error_code ignored;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, ignored);
  for (int seen = 0; entry != fs::recursive_directory_iterator() && seen < kMostEntries;
       entry.increment(ignored), ++seen) {
    const fs::path& path = entry->path();
    if (entry.depth() >= kDeepest || path.filename().string().starts_with('.'))
      entry.disable_recursion_pending();
    if (endings.contains(path.extension()) && entry->last_write_time(ignored) > since) return path;
  }
  return std::nullopt;
}

}  // namespace rebatch
