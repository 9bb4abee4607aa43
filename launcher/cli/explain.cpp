#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cstring>

#include "common/environment.h"
#include "common/error.h"
#include "common/files.h"
#include "launcher/cause/classifier/classifier.h"
#include "launcher/cli/commands.h"

namespace rebatch {
namespace {

struct ExplainOptions {
  std::string log;
  std::string exit_status;
  std::vector<std::string> rule_files;
  bool json = false;
};

// Takes a shell's 137, Python's -9 and sacct's 0:9.
std::optional<int> parse_exit_status(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::size_t colon = text.find(':');
  const auto code = parse_integer(text.substr(0, colon));
  const auto signal = colon == std::string::npos ? 0 : parse_integer(text.substr(colon + 1));
  if (!code || !signal || *code < -127 || *code > 255 || *signal < 0 || *signal > 127) {
    throw UserError("--exit: '{}' is no exit status; give 0 to 255, -SIGNAL, or sacct's CODE:SIGNAL", text);
  }
  if (*signal > 0) return 128 + *signal;
  return *code < 0 ? 128 - *code : *code;
}

void feed_log(const std::string& log, LogClassifier& classifier) {
  const auto unreadable = [&] { return UserError("cannot read {}: {}", log, std::strerror(errno)); };
  const Fd file(log == "-" ? dup(STDIN_FILENO) : open(log.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw unreadable();
  std::string buffer(256 * kKiB, '\0');
  for (bool first = true;; first = false) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return;
    if (count < 0) throw unreadable();
    if (first && buffer.starts_with("\x1f\x8b")) {
      throw UserError("{0} is compressed; use: zcat {0} | rebatch explain -", log);
    }
    classifier.feed(std::string_view(buffer).substr(0, count));
  }
}

void print_finding_json(const Finding& finding) {
  using Json = nlohmann::ordered_json;
  const auto size = [](std::optional<Bytes> bytes) { return bytes ? Json(*bytes) : Json(); };
  const Json json{{"cause", finding.failed ? Json(cause_name(finding.cause)) : Json()},
                  {"doubtful", finding.doubtful},
                  {"line", finding.line.empty() ? Json() : Json(finding.line)},
                  {"line_number", finding.line.empty() ? Json() : Json(finding.line_number)},
                  {"requested_bytes", size(finding.requested_bytes)},
                  {"capacity_bytes", size(finding.memory.capacity)},
                  {"free_bytes", size(finding.memory.free)},
                  {"process_bytes", size(finding.memory.used_by_process)},
                  {"other_processes_bytes", size(finding.memory.used_by_others)},
                  {"advice", finding.advice}};
  fmt::print("{}\n", json.dump());
}

void print_finding(const Finding& finding) {
  const auto row = [](std::string_view label, std::string_view text) {
    fmt::print("{:<11} {}\n", label, text);
  };
  const auto size_row = [&](std::string_view label, std::optional<Bytes> bytes) {
    if (bytes) row(label, format_size(*bytes));
  };
  row("cause", fmt::format("{}{}", finding.failed ? cause_name(finding.cause) : "none found",
                           finding.doubtful ? " (doubtful)" : ""));
  if (!finding.line.empty()) {
    row(fmt::format("line {}", finding.line_number), finding.line);
  } else if (finding.failed) {
    row("evidence", "only the exit status");
  }
  size_row("requested", finding.requested_bytes);
  size_row("capacity", finding.memory.capacity);
  size_row("free", finding.memory.free);
  row("what to do", finding.advice);
}

void explain(const ExplainOptions& options) {
  const std::optional<int> exit_status = parse_exit_status(options.exit_status);
  std::vector<fs::path> rule_files = RuleSet::site_files();
  rule_files.insert(rule_files.begin(), options.rule_files.begin(), options.rule_files.end());
  const RuleSet rules(rule_files);

  LogClassifier classifier(rules);
  feed_log(options.log, classifier);
  (options.json ? print_finding_json : print_finding)(classifier.finish(exit_status));
}

}  // namespace

void add_explain_command(CLI::App& app) {
  const auto options = std::make_shared<ExplainOptions>();
  CLI::App* command = app.add_subcommand("explain", "Say why a job died, and what to do, from its log");
  command->footer("Example: rebatch explain slurm-7.out --exit 137");
  command->add_option("LOG", options->log, "The job's output; - is standard input")->required();
  command->add_option("--exit", options->exit_status, "The exit status: 137, -9 or sacct's 0:9")
      ->type_name("STATUS");
  command->add_option("--rules", options->rule_files, "More rules, tried before the others")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command->add_flag("--json", options->json, "Print one JSON object");
  command->callback([options] { explain(*options); });
}

}  // namespace rebatch
