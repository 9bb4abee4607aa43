#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string_view>

namespace rebatch {

// Nothing unless `json` is a whole, well-formed T.
template <typename T>
std::optional<T> parse_record(std::string_view json) {
  try {
    return nlohmann::json::parse(json).get<T>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace rebatch
