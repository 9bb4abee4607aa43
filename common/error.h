#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace rebatch {

// A mistake that the user can put right. The message is shown as it is, so it names the place and the cure.
class UserError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Throws the current errno, as "<action>: <reason>".
template <typename... Args>
[[noreturn]] void throw_errno(fmt::format_string<Args...> action, Args&&... args) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), fmt::format(action, std::forward<Args>(args)...));
}

inline bool is_disk_full(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  const int code = system != nullptr ? system->code().value() : 0;
  return code == ENOSPC || code == EDQUOT || code == EFBIG;
}

}  // namespace rebatch
