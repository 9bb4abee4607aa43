#include "launcher/script/options.h"

#include <csignal>

#include "common/error.h"
#include "launcher/script/placeholders.h"

namespace rebatch {
namespace {

void check_batch(const Words& command, const Job& job) {
  const auto has = [&](std::string_view placeholder) { return has_placeholder(command, placeholder); };
  const bool sized = has(kMicroBatch) || has(kWorldBatch);
  if (job.global_batch > 0 && sized && !has(kAccumulate)) {
    throw UserError(
        "--global-batch (batch.global) cannot be kept: the command has {} and no {{accumulate}}. Add "
        "{{accumulate}}, "
        "or give --micro-batch N (batch.micro) in its place, which lets the global batch shrink",
        has(kMicroBatch) ? kMicroBatch : kWorldBatch);
  }
  if (job.global_batch > 0 || job.micro_batch) return;
  if (sized || has(kAccumulate)) {
    throw UserError(
        "the command's placeholders need a size: give --global-batch B (batch.global) or --micro-batch N");
  }
  if (has(kEvalBatch) && !job.eval_batch) {
    throw UserError("{{eval_batch}} needs a size: give --eval-batch N (batch.eval)");
  }
}

void check_resuming(const ScriptOptions& options) {
  const Words& command = options.command;
  for (const std::string& word : command) {
    if (word != kResume && has_placeholder({word}, kResume)) {
      throw UserError(
          "{{resume}} must be an argument of its own, not part of `{}`: it becomes the flag and the path, or "
          "nothing",
          word);
    }
  }
  const bool has_place = has_placeholder(command, kResume);
  if (options.resumes_itself && (options.resume_flag || has_place)) {
    throw UserError(
        "--resumes-itself (script.resumes_itself) goes with neither --resume-flag nor {{resume}}");
  }
  const bool wants_flag =
      options.resume_flag || has_place || (options.checkpoints && !options.resumes_itself);
  if (!wants_flag || (options.checkpoints && options.resume_flag && has_place)) return;
  throw UserError("to resume from a checkpoint, rebatch also needs {}",
                  !options.checkpoints   ? "--checkpoints GLOB (script.checkpoints)"
                  : !options.resume_flag ? "--resume-flag=FLAG (script.resume_flag), or else --resumes-itself"
                                         : "{resume} in the command, where the flag and the path go");
}

}  // namespace

ScriptOptions ScriptOptions::read(Settings& settings) {
  ScriptOptions options;
  options.command = settings.list("script.command");
  options.wrapper = settings.list("script.wrapper");
  options.setup = settings.list("script.setup");
  options.checkpoints = settings.text("script.checkpoints");
  options.resume_flag = settings.text("script.resume_flag");
  options.resumes_itself = settings.flag("script.resumes_itself", false);
  options.restart_window = settings.number("script.restart_window", options.restart_window, {0});
  options.workers = settings.integer("script.workers", options.workers, {0, 1024});
  const std::string signal = settings.choice("script.warning_signal", {"none", "usr1", "usr2"});
  options.warning_signal = signal == "usr1" ? SIGUSR1 : signal == "usr2" ? SIGUSR2 : 0;
  for (const char* key : {"batch.group", "train.program"}) {
    if (settings.has(key)) settings.reject(key, "is for the built-in trainer; remove it, or remove [script]");
  }
  return options;
}

void ScriptOptions::check(const Job& job) const {
  if (command.empty()) throw UserError("the command (after --, or script.command) is empty");
  if (const auto typo = misspelt_placeholder(command)) {
    throw UserError("{} is no placeholder; did you mean {}?", typo->first, typo->second);
  }
  check_batch(command, job);
  check_resuming(*this);
}

}  // namespace rebatch
