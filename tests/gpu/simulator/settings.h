#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

// The simulator is set up through the environment; docs/simulated-gpu.md lists the variables.
namespace rebatch::simulator {

inline std::string text_setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

inline std::int64_t number_setting(const char* name, std::int64_t otherwise = 0) {
  const std::string text = text_setting(name);
  return text.empty() ? otherwise : std::stoll(text);
}

inline bool computes_values() {
  static const bool wet = number_setting("FAKE_WET") != 0;
  return wet;
}

}  // namespace rebatch::simulator
