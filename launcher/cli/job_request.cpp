#include "launcher/cli/job_request.h"

#include <sstream>

#include "common/error.h"
#include "launcher/slurm/batch_script.h"
#include "launcher/system/process.h"
#include "launcher/workload/trainer_workload.h"

namespace rebatch {
namespace {

// CLI11 would split "[a,b]" in two, so the user's command is taken from the source.
std::vector<std::string> own_arguments() {
  std::vector<std::string> words;
  std::istringstream line(read_file("/proc/self/cmdline").value_or(""));
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  return words;
}

}  // namespace

std::optional<ScriptOptions> JobRequest::script(Settings& settings) const {
  if (!settings.has("script.command")) {
    if (ranks) throw UserError("--ranks is for a script; here use --set resources.ranks_per_node=N");
    settings.list("script.command");  // declared, so that a misspelling of it is recognised
    settings.reject_unknown(kTrainerTables);
    return std::nullopt;
  }
  ScriptOptions options = ScriptOptions::read(settings);
  settings.reject_unknown();
  options.command = command.value_or(options.command);
  options.invocation = invocation;
  return options;
}

std::vector<std::string> JobRequest::run_command(const fs::path& file,
                                                 const std::vector<std::string>& more) const {
  std::vector<std::string> words{own_program(), "run"};
  if (!command) words.push_back(file);
  words.insert(words.end(), {"--relative-to", source.folder});
  for (const std::string& assignment : source.overrides) words.insert(words.end(), {"--set", assignment});
  if (ranks) words.insert(words.end(), {"--ranks", std::to_string(*ranks)});
  words.insert(words.end(), more.begin(), more.end());
  if (command) {
    words.emplace_back("--");
    words.insert(words.end(), command->begin(), command->end());
  }
  return words;
}

void JobRequestArguments::add_to(CLI::App& command) {
  job_.add_to(command);
  command.add_option("COMMAND", command_, "In place of JOB, after --: a training script, with placeholders");
  command.add_option("--relative-to", relative_to_, "Where the job file's relative paths start [its folder]")
      ->type_name("DIR");
  command.add_option("--typed-as", invocation_)->group("");

  const std::string group = "For a script; the hooks are for any job";
  flags_.add_to(command, group);
  command.add_option("--ranks", ranks_, "Processes, over all nodes [one per GPU]")
      ->type_name("TOTAL")
      ->check(CLI::Range(std::int64_t{1}, kMaxRanks).description(""))
      ->group(group);
  command.add_option("--warning-signal", warning_signal_, "The script saves on this signal")
      ->type_name("USR1|USR2")
      ->group(group);
}

JobRequest JobRequestArguments::read() const {
  const std::vector<std::string> words = own_arguments();
  const auto mark = std::find(words.begin(), words.end(), "--");
  JobRequest request{.ranks = ranks_, .invocation = invocation_.empty() ? shell_line(words) : invocation_};
  std::vector<std::string> overrides = flags_.overrides();
  if (warning_signal_) overrides.push_back("script.warning_signal=" + *warning_signal_);
  overrides.insert(overrides.end(), job_.overrides.begin(), job_.overrides.end());

  if (mark == words.end()) {
    if (!command_.empty()) {
      throw UserError(
          "`{}` and `{}` are one too many: give one job file, put -- before a command, and write "
          "sbatch's options as --OPTION=VALUE",
          job_.file, command_.front());
    }
    request.source = job_.read();
  } else {
    request.command.emplace(mark + 1, words.end());
    if (request.command->empty()) throw UserError("the command is missing after --");
    if (job_.file != request.command->front()) {
      throw UserError(
          "give {} or a command after --, not both; a job file has script.command, and sbatch's options are "
          "--OPTION=VALUE",
          job_.file);
    }
    if (std::none_of(overrides.begin(), overrides.end(),
                     [](auto& text) { return text.starts_with("run.dir="); })) {
      throw UserError("--dir is missing: name a folder for the run's events and logs");
    }
    request.source = {"the command line", fs::current_path(), "script.command = []"};
  }
  request.source.overrides = overrides;
  if (!relative_to_.empty()) request.source.folder = fs::absolute(relative_to_);
  return request;
}

}  // namespace rebatch
