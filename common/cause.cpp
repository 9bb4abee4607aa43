#include "common/cause.h"

#include <algorithm>
#include <array>

namespace rebatch {
namespace {

constexpr std::array<std::string_view, 12> kCauseNames{
    "device-oom", "host-oom",      "shm-full", "peer-failure", "hardware",  "disk-full",
    "preempted",  "program-error", "killed",   "hang",         "node-lost", "step-refused"};

}  // namespace

std::string_view cause_name(Cause cause) { return kCauseNames.at(static_cast<std::size_t>(cause)); }

std::optional<Cause> parse_cause(std::string_view name) {
  const auto* found = std::find(kCauseNames.begin(), kCauseNames.end(), name);
  if (found == kCauseNames.end()) return std::nullopt;
  return static_cast<Cause>(found - kCauseNames.begin());
}

}  // namespace rebatch
