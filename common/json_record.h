#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string_view>

namespace rebatch {

// Nothing unless `json` is a whole, well-formed T.
template <typename T>
std::optional<T> parse_record(std::string_view json) {
  try {
    const auto value = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
    if (value.is_discarded()) return std::nullopt;
    return value.get<T>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace rebatch
