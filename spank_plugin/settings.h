#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/nvml.h"
#include "common/reservations.h"
#include "spank_plugin/request.h"

namespace rebatch::plugin {

// The words after the plugin's path in plugstack.conf. docs/administrator.md explains each.
struct Settings {
  fs::path state = kDefaultStateFolder;
  bool observe = false;
  std::vector<std::string> partitions;  // empty: all
  std::vector<std::string> unmanaged;   // partitions, or "all"
  int default_gpus = 1;
  Share default_share{.percent = 100};
  int max_gpus = 1024;
  Share max_share{.percent = 100};
  Bytes shard_size = 0;
  Bytes headroom = 512 * kMiB;
  Bytes context = 512 * kMiB;
  std::chrono::seconds grace{2};
  bool number_by_minor = false;
  bool old_torch = true;
  Driver driver;

  // Throws UserError.
  static Settings parse(std::span<const std::string> words);

  // `partition` may be empty if it is not known.
  bool is_unmanaged(std::string_view partition) const;

  // Each throws UserError if the site forbids it. A ceiling that depends on the GPU waits for the node.
  void check(const Request& request) const;
  void check_partition(std::string_view partition) const;
};

}  // namespace rebatch::plugin
