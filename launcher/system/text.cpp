#include "launcher/system/text.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <cmath>

#include "common/job/message.h"

namespace rebatch {

std::string format_duration(double seconds) {
  constexpr double kLongest = 1e15;
  const auto whole = static_cast<std::int64_t>(std::round(std::fmax(std::fmin(seconds, kLongest), 0)));
  if (whole < 100) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min", (whole + 30) / 60);
  if (whole < 86400) return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
  return fmt::format("{} d {} h", whole / 86400, whole / 3600 % 24);
}

std::string printable(std::string_view text, bool keep_returns) {
  static const RE2 kControls(R"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|)"
                             R"([\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f])");
  // JSON's writer replaces what is not UTF-8.
  std::string clean = Json::parse(json_line(std::string(text)));
  RE2::GlobalReplace(&clean, kControls, "");
  if (keep_returns) return clean;
  static const RE2 kReturn("\r+\n?");
  RE2::GlobalReplace(&clean, kReturn, "\n");
  return clean;
}

std::string one_line(std::string_view text) {
  static const RE2 kBreak(R"([\t\n]\s*)");
  std::string line = printable(text);
  RE2::GlobalReplace(&line, kBreak, " ");
  return line;
}

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace rebatch
