#include <unistd.h>

#include <list>
#include <thread>

#include "common/clock.h"
#include "common/command_line.h"
#include "common/error.h"
#include "launcher/cli/commands.h"
#include "launcher/report/logs.h"
#include "launcher/report/page.h"
#include "launcher/report/status_text.h"
#include "launcher/system/console.h"

namespace rebatch {
namespace {

struct StatusOptions {
  std::vector<std::string> folders;
  bool json = false;
  bool watch = false;
};

// Among several folders, as a glob gives them, one that is no run is named and dropped.
std::vector<RunStatus> read_runs(std::list<StatusReader>& readers, SlurmQueue& queue) {
  std::vector<RunStatus> runs;
  readers.remove_if([&](StatusReader& reader) {
    try {
      runs.push_back(reader.read(queue));
      return false;
    } catch (const std::runtime_error& error) {
      Console().say(error.what());
      return true;
    }
  });
  return runs;
}

std::string format_runs(const std::vector<RunStatus>& runs, const StatusOptions& options) {
  if (runs.empty()) return "";
  if (!options.json)
    return options.folders.size() == 1 ? format_status(runs[0], unix_time()) : format_status_table(runs);
  std::string lines;
  for (const RunStatus& run : runs) lines += json_line(status_json(run));
  return lines;
}

int show_status(const StatusOptions& options) {
  // Sites ask that squeue is not run in a tight loop.
  constexpr double kQueueSeconds = 15;
  std::list<StatusReader> readers(options.folders.begin(), options.folders.end());
  const bool redraws = options.watch && !options.json && isatty(STDOUT_FILENO) != 0;

  SlurmQueue queue;
  auto queue_read = std::chrono::steady_clock::now();
  for (std::string shown;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    if (seconds_since(queue_read) > kQueueSeconds) {
      queue = {};
      queue_read = std::chrono::steady_clock::now();
    }
    const std::vector<RunStatus> runs = read_runs(readers, queue);
    const bool any_live = std::any_of(runs.begin(), runs.end(), std::mem_fn(&RunStatus::is_live));
    const std::string text = format_runs(runs, options);
    if (text != shown) {
      const char* between = redraws ? "\033[H\033[2J" : shown.empty() || options.json ? "" : "\n";
      if (!write_all(STDOUT_FILENO, between + text)) throw_errno("cannot print the status");
      shown = text;
    }
    if (!options.watch || !any_live) return readers.size() == options.folders.size() ? 0 : kUsageStatus;
  }
}

}  // namespace

void add_status_command(CLI::App& app) {
  const auto options = std::make_shared<StatusOptions>();
  CLI::App* command = app.add_subcommand("status", "Show how far a run is, and what became of each attempt");
  command->add_option("DIR", options->folders, "The run folder; several give a table")->required();
  command->add_flag("-w,--watch", options->watch, "Keep it up to date until no run is queued or running");
  command->add_flag("--json", options->json, "For programs: a line for each run");
  command->footer("Examples:\n  rebatch status runs/dns64 --watch\n  rebatch status runs/*");
  command->callback([options] { throw CLI::RuntimeError(show_status(*options)); });
}

void add_logs_command(CLI::App& app) {
  const auto request = std::make_shared<LogRequest>();
  const CLI::Validator from_zero = CLI::Range(std::numeric_limits<int>::max()).description("");
  CLI::App* command = app.add_subcommand("logs", "Show the output of the rank that mattered");
  command->add_option("DIR", request->folder, "The run folder")->type_name("TEXT")->required();
  command->add_option("--attempt", request->attempt, "From 0 [the newest with a fault, or the newest]")
      ->check(from_zero);
  command->add_option("--rank", request->rank, "From 0 [the one that had the reason, or 0]")
      ->check(from_zero);
  command->add_flag("-f,--follow", request->follow,
                    "Follow the newest attempt and the next, until the run ends");
  command->footer("Examples:\n  rebatch logs runs/dns64\n  rebatch logs runs/dns64 --rank 3 --follow");
  command->callback([request] { show_logs(*request); });
}

void add_report_command(CLI::App& app) {
  struct Options {
    std::string folder;
    std::optional<std::string> output;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command =
      app.add_subcommand("report", "Write a page with a run's charts, faults, samples and what to ask for");
  command->add_option("DIR", options->folder, "The run folder")->required();
  command->add_option("-o,--output", options->output, "Where the page goes [DIR/report.html]")
      ->type_name("FILE");
  command->footer("Example: rebatch report runs/dns64");
  command->callback([options] {
    const fs::path target = options->output.value_or(fs::path(options->folder) / "report.html");
    write_report(options->folder, target);
    fmt::print("{}\n", one_line(target.string()));
  });
}

}  // namespace rebatch
