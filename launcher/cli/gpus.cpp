#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>
#include <pwd.h>

#include "common/environment.h"
#include "common/error.h"
#include "launcher/cli/commands.h"
#include "launcher/report/gpu_view.h"

namespace rebatch {
namespace {

struct GpusOptions {
  std::string state = kDefaultStateFolder;
  bool json = false;
};

std::string user_name(std::uint32_t uid) {
  const passwd* user = getpwuid(uid);
  return user == nullptr ? std::to_string(uid) : user->pw_name;
}

std::optional<Bytes> device_use(const GpuView& view) {
  return view.device ? std::optional(view.device->used()) : std::nullopt;
}

void print_gpus_json(const std::vector<GpuView>& views) {
  using Object = nlohmann::ordered_json;
  const auto size = [](std::optional<Bytes> bytes) { return bytes ? Object(*bytes) : Object(); };
  Object list = Object::array();
  for (const GpuView& view : views) {
    Object jobs = Object::array();
    for (const auto& job : view.jobs) {
      jobs.push_back({{"job", job.id},
                      {"user", user_name(job.uid)},
                      {"reserved", job.reserved},
                      {"used", size(job.used)}});
    }
    list.push_back({{"uuid", view.uuid},
                    {"total", view.device ? Object(view.device->total) : Object()},
                    {"reserved", view.reserved},
                    {"used", size(device_use(view))},
                    {"jobs", jobs}});
  }
  fmt::print("{}\n", list.dump());
}

void print_gpus(const std::vector<GpuView>& views) {
  const auto row = [](std::string_view what, std::string_view reserved, std::string_view used,
                      std::string_view note = "") {
    fmt::print("{:<42} {:>10} {:>10}{}\n", what, reserved, used, note);
  };
  const auto size = [](std::optional<Bytes> bytes) { return bytes ? format_size(*bytes) : "?"; };
  row(host_name(), "RESERVED", "USED");
  for (const GpuView& view : views) {
    row(view.uuid, size(view.reserved), size(device_use(view)),
        view.device ? fmt::format("  of {} ({})", size(view.device->total), view.device->name) : "");
    for (const auto& job : view.jobs) {
      row(fmt::format("  job {} ({})", job.id, user_name(job.uid)), size(job.reserved), size(job.used),
          job.used > job.reserved ? "  over its reservation" : "");
    }
    if (view.reserved_privately > 0) {
      row("  others", size(view.reserved_privately), size(view.other_use));
    } else if (view.other_use > 0) {
      row("  no reservation", "", size(view.other_use));
    }
  }
}

void show_gpus(const GpusOptions& options) {
  if (!fs::is_directory(options.state)) {
    throw UserError(
        "{} has no ledger in {}; run this on a node with the plugin (srun -w NODE rebatch gpus), "
        "and give --state if plugstack.conf sets it",
        host_name(), options.state);
  }
  std::vector<Gpu> gpus;
  try {
    const auto found = survey_gpus();
    if (!found) throw UserError("there is no NVIDIA driver");
    gpus = *found;
  } catch (const UserError& error) {
    fmt::print(stderr, "rebatch: real use is unknown, as {}\n", error.what());
  }
  (options.json ? print_gpus_json : print_gpus)(view_gpus(StateFolder(options.state), gpus));
}

}  // namespace

void add_gpus_command(CLI::App& app) {
  const auto options = std::make_shared<GpusOptions>();
  CLI::App* command = app.add_subcommand("gpus", "Show this node's GPU reservations beside their real use");
  command->add_option("--state", options->state, "The plugin's state folder")
      ->type_name("DIR")
      ->capture_default_str();
  command->add_flag("--json", options->json, "Print JSON, with sizes in bytes");
  command->footer("Example: srun --nodelist=node7 rebatch gpus");
  command->callback([options] { show_gpus(*options); });
}

}  // namespace rebatch
