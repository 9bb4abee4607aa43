#include "common/size.h"

#include <fmt/format.h>

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace rebatch {

std::optional<Bytes> parse_size(std::string_view text) {
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (error != std::errc{}) return std::nullopt;

  std::string unit(rest, end);
  unit.erase(0, unit.find_first_not_of(' '));
  for (char& letter : unit) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (unit.empty()) unit.push_back('M');
  const auto power = std::string_view("KMGT").find(unit[0]);
  unit.erase(0, 1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "B" || unit == "IB")) return std::nullopt;

  const double bytes = std::ldexp(number, 10 * static_cast<int>(power + 1));
  if (!(bytes >= 1 && bytes < 0x1p50)) return std::nullopt;
  return static_cast<Bytes>(bytes);
}

std::string format_size(Bytes bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; std::abs(value) >= 1024; ++unit) value /= 1024;
  const int decimals = unit > 0 && std::abs(value) < 100 && value != std::floor(value) ? 1 : 0;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

}  // namespace rebatch
