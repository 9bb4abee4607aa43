#include "spank_plugin/text.h"

#include <algorithm>

namespace rebatch::plugin {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    if (!piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  return pieces;
}

bool contains(const std::vector<std::string>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string printable(std::string_view text) {
  std::string safe(text.substr(0, 60));
  std::replace_if(
      safe.begin(), safe.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return safe;
}

bool calls_launcher(std::string_view script) {
  for (std::string& line : split(script, '\n')) {
    std::erase_if(line, [](char letter) { return letter == '"' || letter == '\''; });
    std::replace(line.begin(), line.end(), '\t', ' ');
    const auto words = split(line, ' ');
    for (std::size_t i = 0; i + 1 < words.size() && !words[i].starts_with('#'); ++i) {
      const bool is_launcher = words[i] == "rebatch" || words[i].ends_with("/rebatch");
      if (is_launcher && words[i + 1] == "run") return true;
    }
  }
  return false;
}

}  // namespace rebatch::plugin
