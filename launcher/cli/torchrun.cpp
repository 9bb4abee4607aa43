#include "launcher/cli/torchrun.h"

#include <fmt/ranges.h>

#include "common/command_line.h"
#include "common/environment.h"
#include "common/error.h"
#include "launcher/cli/script_flags.h"
#include "launcher/slurm/batch_script.h"
#include "launcher/torchrun/flags.h"
#include "launcher/torchrun/node.h"

namespace rebatch::torchrun {
namespace {

constexpr const char* kSummary = "Stand in for torchrun, with warm restarts and a batch that can shrink";
constexpr const char* kTorchrunGroup = "torchrun's flags";
constexpr const char* kOwnGroup = "rebatch's own";

class Parser {
 public:
  Parser() {
    app_.option_defaults()->take_last()->group(kTorchrunGroup);
    app_.get_help_ptr()->group(kTorchrunGroup);
    add_layout_flags();
    add_worker_flags();
    add_log_flags();
    app_.option_defaults()->group(kOwnGroup);
    own_flags_.add_to(app_, kOwnGroup);
    app_.footer(
        "The flags come first, then the script and its arguments. Example:\n"
        "  rebatch torchrun --nproc-per-node 8 --max-restarts 3 train.py --lr 1e-3");
  }

  Options parse(const std::vector<std::string>& words) {
    std::vector<std::string> flags = take_flags(words);
    std::reverse(flags.begin(), flags.end());
    try {
      app_.parse(flags);
    } catch (const CLI::ParseError& error) {
      throw CLI::RuntimeError(app_.exit(error) == 0 ? 0 : kUsageStatus);
    }
    read_own_flags();
    options_.script.invocation = "rebatch torchrun " + shell_line(words);
    interpret(flags_, options_);
    return options_;
  }

  manual::Page page() const { return manual::page_of(app_); }

 private:
  // Under both spellings, and with its PET_ variable.
  template <typename Value>
  CLI::Option* add(const std::string& name, Value& value, const std::string& help, const char* letter = "") {
    std::string underscored = name;
    std::replace(underscored.begin(), underscored.end(), '-', '_');
    const std::string names =
        fmt::format("{}--{}{}", letter, name, underscored == name ? "" : ",--" + underscored);
    std::string variable = "PET_" + underscored;
    std::transform(variable.begin(), variable.end(), variable.begin(), toupper);
    if constexpr (std::is_same_v<Value, bool>) {
      value = env_integer(variable.c_str()).value_or(0) != 0;
      return app_.add_flag(names, value, help);
    } else {
      return app_.add_option(names, value, help)->envname(variable);
    }
  }

  void add_layout_flags() {
    add("nnodes", flags_.nnodes, "How many nodes [1]");
    add("nproc-per-node", flags_.nproc_per_node, "Workers on each: a number, gpu, cpu or auto [1]");
    add("standalone", flags_.standalone, "One node, and a run id of its own");
    add("node-rank", flags_.node_rank, "This node's place [srun's task, or 0]")->check(CLI::Range(kMaxRanks));
    add("master-addr", flags_.master_addr, "The first node, for the static backend [127.0.0.1]");
    add("master-port", flags_.master_port, "MASTER_PORT in the first attempt [a free one]");
    add("local-addr", flags_.local_addr, "The first node's address, for c10d [its name]");
    add("rdzv-backend", flags_.rdzv_backend, "static or c10d [static]");
    add("rdzv-endpoint", flags_.rdzv_endpoint, "HOST:PORT");
    add("rdzv-id", flags_.rdzv_id, "TORCHELASTIC_RUN_ID [none]");
    add("rdzv-conf", flags_.rdzv_conf, "timeout=SECONDS, or for c10d join_timeout=SECONDS");
  }

  void add_worker_flags() {
    add("max-restarts", flags_.max_restarts, "Restarts in all [0; with a batch size, as for `run`]")
        ->check(CLI::NonNegativeNumber);
    add("module", flags_.module, "The script is a module", "-m,");
    add("no-python", flags_.no_python, "The script is a program");
    add("run-path", flags_.run_path, "The script is a Python file, whatever other flags say");
    add("role", options_.role, "ROLE_NAME [default]");
    add("signals-to-handle", options_.signal_names, "Passed on to the workers, to stop the run");
    add("virtual-local-rank", options_.virtual_local_rank, "Each worker sees one GPU, with LOCAL_RANK 0");
    add("monitor-interval", monitor_interval_, "No effect: a death is seen at once");
    add("start-method", start_method_, "No effect")->check(CLI::IsMember({"spawn", "fork", "forkserver"}));
    add("numa-binding", flags_.numa_binding, "Not supported")->envname("");
  }

  void add_log_flags() {
    add("log-dir", options_.logs.folder, "Where the logs go [a temporary folder]");
    add("redirects", flags_.redirects, "To files: 1 output, 2 errors, 3 both, or by local rank 0:1,1:2",
        "-r,");
    add("tee", flags_.tee, "The same, and also to the console", "-t,");
    add("local-ranks-filter", flags_.local_ranks_filter, "The local ranks that the console shows");
    add("duplicate-stdout-filters", flags_.duplicate_filters[0], "Teed lines with one of these get a file");
    add("duplicate-stderr-filters", flags_.duplicate_filters[1], "The same for errors");
    add("event-log-handler", flags_.event_log_handler, "Not supported");
    add("logs-specs", flags_.logs_specs, "Not supported")->envname("");
  }

  void read_own_flags() {
    constexpr double kTorchrunGrace = 30;
    Settings settings({"the command line", fs::current_path(), "script.command = []\nrun.dir = '.'",
                       own_flags_.overrides()});
    options_.job = Job::read(settings);
    options_.job.grace = kTorchrunGrace;
    if (app_.count("--dir") == 0) options_.job.dir.clear();
    options_.script = ScriptOptions::read(settings);
  }

  // Python's argparse also takes any beginning that only one flag has.
  std::string complete(const std::string& flag) const {
    if (app_.get_option_no_throw(flag) != nullptr) return flag;
    std::vector<std::string> found;
    for (const CLI::Option* option : app_.get_options()) {
      for (const std::string& name : option->get_lnames()) {
        if (option->get_group() == kTorchrunGroup && ("--" + name).starts_with(flag))
          found.push_back("--" + name);
      }
    }
    if (found.empty()) throw UserError("torchrun has no flag {}; see `rebatch torchrun --help`", flag);
    if (found.size() > 1) throw UserError("{} could be {}; write it out", flag, fmt::join(found, " or "));
    return found.front();
  }

  // Returns the flags written out, each value a word of its own, and sets the script and its arguments aside.
  std::vector<std::string> take_flags(const std::vector<std::string>& words) {
    std::vector<std::string> flags;
    auto next = words.begin();
    while (next != words.end() && next->starts_with('-') && next->size() > 1) {
      const std::string& word = *next++;
      if (word == "--") break;
      const std::size_t end = word.starts_with("--") ? std::min(word.find('='), word.size()) : 2;
      flags.push_back(complete(word.substr(0, end)));
      const bool takes_value = app_.get_option(flags.back())->get_items_expected_max() > 0;
      if (end < word.size()) {
        if (!takes_value) throw UserError("{} takes no value", flags.back());
        flags.push_back(word.substr(word[end] == '=' ? end + 1 : end));
      } else if (takes_value && next != words.end()) {
        flags.push_back(*next++);
      }
    }
    flags_.script.assign(next, words.end());
    return flags;
  }

  CLI::App app_{kSummary, "rebatch torchrun"};
  Flags flags_;
  ScriptFlags own_flags_;
  Options options_{.role = "default", .signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT"};
  double monitor_interval_ = 0;
  std::string start_method_;
};

}  // namespace
}  // namespace rebatch::torchrun

rebatch::torchrun::Options rebatch::parse_torchrun(const std::vector<std::string>& words) {
  return torchrun::Parser().parse(words);
}

void rebatch::add_torchrun_command(CLI::App& app, std::span<char*> arguments) {
  app.add_subcommand("torchrun", torchrun::kSummary)->preparse_callback([arguments](std::size_t left) {
    const auto own = arguments.last(left);
    throw CLI::RuntimeError(torchrun::run_node(parse_torchrun({own.begin(), own.end()})));
  });
}

void rebatch::describe_torchrun(manual::Page& program) {
  manual::Page page = torchrun::Parser().page();
  page.name = "torchrun";
  page.positionals = {
      {.value = "SCRIPT", .description = "And its arguments", .required = true, .repeats = true}};
  *std::ranges::find(program.commands, page.name, &manual::Page::name) = page;
}
