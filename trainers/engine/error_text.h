#pragma once

#include <c10/util/Exception.h>

#include <string>

namespace rebatch {

// An error's message, without the C++ backtrace that LibTorch adds to its own.
inline std::string error_text(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

inline std::string first_line(const std::exception& error) {
  const std::string text = error_text(error);
  return text.substr(0, text.find('\n'));
}

}  // namespace rebatch
