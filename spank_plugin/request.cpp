#include "spank_plugin/request.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "common/environment.h"
#include "common/error.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {

std::optional<double> parse_decimal(std::string_view text) {
  double value = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || rest != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<int> parse_gpu_count(std::string_view text) {
  const std::int64_t count = parse_integer(text).value_or(0);
  if (count < 1 || count > 1024) return std::nullopt;
  return static_cast<int>(count);
}

std::optional<Share> Share::parse(std::string_view text) {
  if (text.ends_with('%')) {
    const double percent = parse_decimal(text.substr(0, text.size() - 1)).value_or(0);
    if (percent > 0 && percent <= 100) return Share{.percent = percent};
  } else if (const Bytes bytes = parse_size(text).value_or(0); bytes >= kMiB) {
    return Share{.bytes = bytes};
  }
  return std::nullopt;
}

Bytes Share::of(Bytes capacity) const {
  if (bytes > 0) return bytes;
  return std::max<Bytes>(1, static_cast<Bytes>(static_cast<double>(capacity) / kMiB * percent / 100)) * kMiB;
}

std::string Share::text() const { return bytes > 0 ? format_size(bytes) : fmt::format("{}%", percent); }

Request Request::parse(const Options& options) {
  const Request request{parse_gpu_count(options.gpus.value_or("")),
                        Share::parse(options.gpu_memory.value_or(""))};
  if (options.gpus && !request.gpus) {
    throw UserError("--rebatch-gpus={} is not a number of GPUs per node, from 1 to 1024",
                    printable(*options.gpus));
  }
  if (options.gpu_memory && !request.share) {
    throw UserError(
        "--rebatch-gpu-mem={} is neither a size of 1M or more (20G) nor a percentage up to 100 (25%)",
        printable(*options.gpu_memory));
  }
  return request;
}

}  // namespace rebatch::plugin
