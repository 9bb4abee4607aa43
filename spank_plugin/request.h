#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/size.h"

namespace rebatch::plugin {

// An amount of one GPU's memory: a size, or a percentage of what can be reserved on it.
struct Share {
  Bytes bytes = 0;
  double percent = 0;

  static std::optional<Share> parse(std::string_view text);

  // Percentages round down to whole MiB, so those that add up to 100 fit together.
  Bytes of(Bytes capacity) const;
  std::string text() const;
};

std::optional<double> parse_decimal(std::string_view text);
std::optional<int> parse_gpu_count(std::string_view text);

// The plugin's options, as they were typed.
struct Options {
  std::optional<std::string> gpus;
  std::optional<std::string> gpu_memory;

  bool any() const { return gpus || gpu_memory; }
};

struct Request {
  std::optional<int> gpus;  // per node
  std::optional<Share> share;

  // Throws UserError.
  static Request parse(const Options& options);
};

}  // namespace rebatch::plugin
