#include "launcher/report/samples.h"

#include <fmt/format.h>
#include <resolv.h>

#include <map>
#include <set>

#include "common/environment.h"
#include "common/size.h"
#include "launcher/system/text.h"

namespace rebatch {
namespace {

// No links: a page that is passed around must not carry off a file from elsewhere.
std::set<fs::path> entries_of_type(const fs::path& folder, fs::file_type type) {
  std::set<fs::path> paths;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.symlink_status(ignored).type() == type && !entry.path().filename().string().starts_with('.'))
      paths.insert(entry.path());
  }
  return paths;
}

bool is_sound(const fs::path& file) { return strcasecmp(file.extension().c_str(), ".wav") == 0; }

bool is_picture(const fs::path& file) { return strcasecmp(file.extension().c_str(), ".png") == 0; }

std::string base64(const std::string& bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(
      b64_ntop(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), text.data(), text.size()));
  return text;
}

std::string embed_files(const std::set<fs::path>& files) {
  constexpr std::int64_t kMostFiles = 24;
  std::uintmax_t room = 8 * kMiB;
  std::int64_t shown = 0;
  std::string figures;
  for (const fs::path& file : files) {
    std::error_code gone;
    const auto bytes =
        shown < kMostFiles && fs::file_size(file, gone) <= room ? read_file(file) : std::nullopt;
    if (!bytes || bytes->empty() || bytes->size() > room) continue;
    room -= bytes->size();
    ++shown;
    const std::string name = html_text(file.filename().string());
    figures += fmt::format(
        "<figure>{}<figcaption>{}</figcaption></figure>\n",
        is_sound(file)
            ? fmt::format(R"(<audio controls src="data:audio/wav;base64,{}"></audio>)", base64(*bytes))
            : fmt::format(R"(<img alt="{}" src="data:image/png;base64,{}">)", name, base64(*bytes)),
        name);
  }
  const std::int64_t left_out = std::ssize(files) - shown;
  return fmt::format(
      R"(<div class="samples">{}</div>{})", figures,
      left_out > 0 ? fmt::format(R"(<p class="aside">{} more in that folder.</p>)", left_out) : "");
}

}  // namespace

std::string embed_samples(const fs::path& folder) {
  constexpr std::string_view kPrefix = "step-";
  std::map<std::int64_t, fs::path, std::greater<>> by_step;
  for (const fs::path& path : entries_of_type(folder / "samples", fs::file_type::directory)) {
    const std::string name = path.filename();
    if (const auto step =
            name.starts_with(kPrefix) ? parse_integer(name.substr(kPrefix.size())) : std::nullopt)
      by_step[*step] = path;
  }
  for (const auto& [step, path] : by_step) {
    std::set<fs::path> files = entries_of_type(path, fs::file_type::regular);
    std::erase_if(files, [](const fs::path& file) { return !is_sound(file) && !is_picture(file); });
    if (!files.empty())
      return fmt::format(R"(<p class="aside">From samples/step-{}.</p>{})", step, embed_files(files));
  }
  return "";
}

}  // namespace rebatch
