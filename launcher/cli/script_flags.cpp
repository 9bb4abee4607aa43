#include "launcher/cli/script_flags.h"

#include "common/job/job.h"

namespace rebatch {

void ScriptFlags::add_to(CLI::App& command, const std::string& group) {
  const auto add = [&](const char* name, const char* key, const char* type, const char* help) {
    CLI::Option* option =
        type != nullptr ? command.add_option(name)->type_name(type) : command.add_flag(name);
    by_key_[key] = option->description(help)->group(group);
    return option;
  };
  const CLI::Validator count = CLI::Range(std::int64_t{1}, kMaxGlobalBatch).description("");
  add("--dir", "run.dir", "DIR", "The run folder, for events and logs");
  add("--global-batch", "batch.global", "B", "Examples in a step, over all ranks; it never changes")
      ->check(count);
  add("--micro-batch", "batch.micro", "N", "The first {micro_batch} [a rank's share]")->check(count);
  add("--accumulates-itself", "script.accumulates_itself", nullptr, "The script works its accumulation out");
  add("--template", "script.template", "FILE", "The command gets a copy of it with placeholders filled");
  add("--eval-batch", "batch.eval", "N", "The first {eval_batch} [the micro-batch]")->check(count);
  add("--workers", "script.workers", "N", "The first {workers} [4]");
  add("--host-memory", "resources.host_memory", "SIZE", "The most that a node's ranks may hold");
  add("--checkpoints", "script.checkpoints", "GLOB", "The script's checkpoints, in quotes");
  add("--resume-flag", "script.resume_flag", "FLAG", "{resume} becomes this and the newest checkpoint");
  add("--resume-words", "script.resume_words", "WORDS",
      "Or {resume} becomes these, which may have {checkpoint}");
  add("--resumes-itself", "script.resumes_itself", nullptr, "The script finds its own checkpoint");
  add("--hang-timeout", "run.hang_timeout", "SECONDS", "Restart when no rank prints for this long [off]");
  add("--on-end", "run.on_end", "COMMAND", "A shell command for when the run ends");
  add("--on-shrink", "run.on_shrink", "COMMAND", "A shell command for when its micro-batch or world shrinks");
}

std::vector<std::string> ScriptFlags::overrides() const {
  std::vector<std::string> overrides;
  for (const auto& [key, flag] : by_key_) {
    if (!flag->empty()) overrides.push_back(key + "=" + flag->results().back());
  }
  return overrides;
}

}  // namespace rebatch
