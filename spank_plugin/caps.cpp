#include "spank_plugin/caps.h"

#include <fmt/format.h>

#include <algorithm>

#include "spank_plugin/request.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {
namespace {

// Lists, as NAME=ITEM, each item that the plugin put in a variable.
constexpr const char* kOwnCapsVariable = "REBATCH_CAPS";

constexpr const char* kTorchVariable = "PYTORCH_ALLOC_CONF";
constexpr const char* kOldTorchVariable = "PYTORCH_CUDA_ALLOC_CONF";
constexpr std::string_view kTorchKey = "per_process_memory_fraction";
constexpr double kJaxDefaultFraction = 0.75;

// Each of these variables is treated as a list with commas, most of them of one item.
template <typename Predicate>
void remove_items(Environment& environment, const std::string& name, Predicate matches) {
  auto items = split(value_of(environment, name));
  if (std::erase_if(items, matches) == 0) return;
  environment[name] = fmt::format("{}", fmt::join(items, ","));
  if (items.empty()) environment.erase(name);
}

void append_item(Environment& environment, const std::string& name, const std::string& item) {
  std::string& list = environment[name];
  if (!list.empty()) list += ',';
  list += item;
}

void add_own_item(Environment& environment, const std::string& name, const std::string& item) {
  append_item(environment, name, item);
  append_item(environment, kOwnCapsVariable, fmt::format("{}={}", name, item));
}

bool is_within(std::optional<double> users, double ours) { return users && *users > 0 && *users <= ours; }

// `users` is the present value, in the unit of `ours`.
template <typename Number>
void lower_to(Environment& environment, const std::string& name, Number ours, std::optional<double> users) {
  if (is_within(users, static_cast<double>(ours))) return;
  environment.erase(name);
  add_own_item(environment, name, fmt::format("{}", ours));
}

// Before 2.10 the key is fatal under the old name, and ignored under the new. The old name hides the new.
bool cap_torch(Environment& environment, double fraction, bool old_torch) {
  const bool has_old_name = environment.contains(kOldTorchVariable);
  const std::string name = has_old_name ? kOldTorchVariable : kTorchVariable;
  const auto has_key = [](const std::string& item) { return item.find(kTorchKey) != std::string::npos; };
  const auto items = split(value_of(environment, name));
  const auto users = std::find_if(items.rbegin(), items.rend(), has_key);
  if (users == items.rend()) {
    if (has_old_name && old_torch) return false;
  } else if (is_within(parse_decimal(users->substr(users->find_last_of(": ") + 1)), fraction)) {
    return true;
  }
  remove_items(environment, name, has_key);
  add_own_item(environment, name, fmt::format("{}:{}", kTorchKey, fraction));
  return true;
}

// Every version reads the old name, and setting both is an error.
void cap_jax(Environment& environment, double fraction) {
  const std::string name = environment.contains("XLA_CLIENT_MEM_FRACTION") ? "XLA_CLIENT_MEM_FRACTION"
                                                                           : "XLA_PYTHON_CLIENT_MEM_FRACTION";
  const auto users = parse_decimal(value_of(environment, name));
  if (users || fraction < kJaxDefaultFraction) lower_to(environment, name, fraction, users);
}

void cap_tensorflow(Environment& environment, Bytes bytes) {
  constexpr const char* kLimit = "TF_PER_DEVICE_MEMORY_LIMIT_MB";
  constexpr const char* kGrowth = "TF_FORCE_GPU_ALLOW_GROWTH";
  lower_to(environment, kLimit, std::max<Bytes>(1, bytes / kMiB),
           parse_decimal(value_of(environment, kLimit)));
  if (!environment.contains(kGrowth)) add_own_item(environment, kGrowth, "true");
}

void cap_cupy(Environment& environment, const Cap& cap) {
  constexpr const char* kLimit = "CUPY_GPU_MEMORY_LIMIT";
  const std::string text = value_of(environment, kLimit);
  const auto percentage = text.ends_with('%') ? Share::parse(text) : std::nullopt;
  lower_to(environment, kLimit, cap.bytes,
           percentage ? percentage->percent / 100 * static_cast<double>(cap.total) : parse_decimal(text));
}

void cap_mps(Environment& environment, const Cap& cap) {
  constexpr const char* kLimit = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
  if (environment.contains(kLimit)) return;
  for (const auto& uuid : cap.uuids) {
    add_own_item(environment, kLimit, fmt::format("{}={}MB", uuid, std::max<Bytes>(1, cap.bytes / kMiB)));
  }
}

}  // namespace

void remove_own_caps(Environment& environment) {
  for (const std::string_view own : split(value_of(environment, kOwnCapsVariable))) {
    const auto equals = own.find('=');
    remove_items(environment, std::string(own.substr(0, equals)),
                 [&](const std::string& item) { return item == own.substr(equals + 1); });
  }
  environment.erase(kOwnCapsVariable);
}

bool add_caps(Environment& environment, const Cap& cap, bool old_torch) {
  cap_tensorflow(environment, cap.bytes);
  cap_cupy(environment, cap);
  if (cap.total == 0) return true;
  cap_mps(environment, cap);
  // Rounded down, and never so small that it prints with an exponent.
  const double fraction = static_cast<double>(std::max<Bytes>(1, cap.bytes * 1000 / cap.total)) / 1000;
  cap_jax(environment, fraction);
  return cap_torch(environment, fraction, old_torch);
}

}  // namespace rebatch::plugin
