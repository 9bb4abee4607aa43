#include "spank_plugin/settings.h"

#include <algorithm>
#include <functional>

#include "common/environment.h"
#include "common/error.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {
namespace {

struct Setting {
  std::string_view key;
  std::string_view expected;
  std::function<bool(std::string_view)> store;
};

template <typename T, typename Parser>
Setting setting(std::string_view key, T& target, std::string_view expected, Parser parse) {
  return {key, expected, [&target, parse](std::string_view text) {
            const auto value = parse(text);
            if (value) target = *value;
            return value.has_value();
          }};
}

auto either(std::string_view no, std::string_view yes) {
  return [=](std::string_view text) {
    return text == no || text == yes ? std::optional(text == yes) : std::nullopt;
  };
}

auto seconds_from(int least) {
  return [=](std::string_view text) {
    const std::int64_t count = parse_integer(text).value_or(-1);
    return count >= least && count <= 300 ? std::optional(std::chrono::seconds(count)) : std::nullopt;
  };
}

std::optional<Bytes> size_or_zero(std::string_view text) { return text == "0" ? 0 : parse_size(text); }

// A relative path would be taken from wherever Slurm's process happens to be.
std::optional<std::string> absolute_path(std::string_view text) {
  return text.starts_with('/') ? std::optional(std::string(text)) : std::nullopt;
}

std::optional<std::vector<std::string>> names(std::string_view text) {
  auto list = split(text);
  return list.empty() ? std::nullopt : std::optional(std::move(list));
}

std::vector<Setting> setting_table(Settings& s) {
  constexpr std::string_view kCount = "a number from 1 to 1024";
  constexpr std::string_view kShare = "a size (20G) or a percentage (25%)";
  constexpr std::string_view kSize = "a size (512M) or 0";
  return {
      setting("state", s.state, "an absolute path", absolute_path),
      setting("mode", s.observe, "enforce or observe", either("enforce", "observe")),
      setting("partitions", s.partitions, "a list of partitions", names),
      setting("unmanaged", s.unmanaged, "a list of partitions, or all", names),
      setting("default_gpus", s.default_gpus, kCount, parse_gpu_count),
      setting("default_gpu_mem", s.default_share, kShare, Share::parse),
      setting("max_gpus", s.max_gpus, kCount, parse_gpu_count),
      setting("max_gpu_mem", s.max_share, kShare, Share::parse),
      setting("shard_size", s.shard_size, kSize, size_or_zero),
      setting("headroom", s.headroom, kSize, size_or_zero),
      setting("context", s.context, kSize, size_or_zero),
      setting("grace", s.grace, "0 to 300 seconds", seconds_from(0)),
      setting("numbering", s.number_by_minor, "pci or minor", either("pci", "minor")),
      setting("old_torch", s.old_torch, "yes or no", either("no", "yes")),
      setting("nvml", s.driver.library, "an absolute path", absolute_path),
      setting("nvml_timeout", s.driver.timeout, "1 to 300 seconds", seconds_from(1)),
  };
}

}  // namespace

Settings Settings::parse(std::span<const std::string> words) {
  Settings settings;
  const auto table = setting_table(settings);
  for (const std::string_view word : words) {
    const std::string_view key = word.substr(0, word.find('='));
    const auto found =
        std::find_if(table.begin(), table.end(), [&](const auto& row) { return row.key == key; });
    if (found == table.end()) {
      std::vector<std::string_view> keys(table.size());
      std::transform(table.begin(), table.end(), keys.begin(), [](const auto& row) { return row.key; });
      throw UserError(
          "plugstack.conf has the unknown setting '{}'; tell your administrator. The settings are {}", word,
          fmt::join(keys, ", "));
    }
    if (key == word || !found->store(word.substr(key.size() + 1))) {
      throw UserError("plugstack.conf has '{}', but {} takes {}; tell your administrator", word, key,
                      found->expected);
    }
  }
  if (settings.default_gpus > settings.max_gpus) {
    throw UserError("plugstack.conf has default_gpus above max_gpus; tell your administrator");
  }
  return settings;
}

bool Settings::is_unmanaged(std::string_view partition) const {
  return contains(unmanaged, "all") || contains(unmanaged, partition);
}

void Settings::check(const Request& request) const {
  if (request.gpus > max_gpus) {
    throw UserError("--rebatch-gpus={} is above this site's ceiling of {}", *request.gpus, max_gpus);
  }
  const Share share = request.share.value_or(Share{});
  if (max_share.bytes > 0 ? share.bytes > max_share.bytes : share.percent > max_share.percent) {
    throw UserError("--rebatch-gpu-mem={} is above this site's ceiling of {}", share.text(),
                    max_share.text());
  }
}

void Settings::check_partition(std::string_view partition) const {
  if (!partitions.empty() && !contains(partitions, partition)) {
    throw UserError("the --rebatch options are not for partition {}; drop them, or use --partition={}",
                    printable(partition), fmt::join(partitions, " or "));
  }
}

}  // namespace rebatch::plugin
