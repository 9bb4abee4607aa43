#include "launcher/workload/script_options.h"

#include <csignal>

#include "common/error.h"
#include "common/words.h"

namespace rebatch {
namespace {

void check_batch(const ScriptOptions& options, const Job& job) {
  const bool sized = options.takes_micro_batch();
  const bool accumulates = options.takes_accumulation();
  if (options.accumulates_itself && (job.global_batch == 0 || !sized || accumulates)) {
    throw UserError(
        "--accumulates-itself (script.accumulates_itself) needs --global-batch and {{micro_batch}}, from "
        "which the "
        "script works its accumulation out, and goes with no {{accumulate}}");
  }
  if (job.global_batch > 0 && sized && !accumulates && !options.accumulates_itself) {
    throw UserError(
        "--global-batch (batch.global) cannot be kept: the command has {} and no {{accumulate}}. Add "
        "{{accumulate}}, or --accumulates-itself if the script works it out, or give --micro-batch N "
        "(batch.micro) "
        "in place of --global-batch, which lets the global batch shrink",
        options.has(kMicroBatch) ? kMicroBatch : kWorldBatch);
  }
  if (accumulates && !sized) {
    throw UserError(
        "the command has {} and no {{micro_batch}}, so the global batch would grow each time that memory "
        "runs "
        "out. Put {{micro_batch}} where the script takes its batch size",
        options.has(kAccumulate) ? kAccumulate : kWorldAccumulate);
  }
  if (job.global_batch > 0 || job.micro_batch) return;
  if (sized || options.has(kGlobalBatch)) {
    throw UserError(
        "the command's placeholders need a size: give --global-batch B (batch.global) or --micro-batch N");
  }
  if (options.has(kEvalBatch) && !job.eval_batch) {
    throw UserError("{{eval_batch}} needs a size: give --eval-batch N (batch.eval)");
  }
}

void check_template(const ScriptOptions& options) {
  if (!options.template_file) return;
  const std::string& file = *options.template_file;
  if (std::none_of(options.command.begin(), options.command.end(),
                   [&](const std::string& word) { return options.names_template(word); })) {
    throw UserError("--template {0} is not in the command; give {0} there as an argument, or after an =",
                    file);
  }
  for (const std::string_view placeholder : {kResume, kRank, kLocalRank}) {
    if (has_placeholder({options.template_text}, placeholder))
      throw UserError("{} has {}, which works only in the command itself", file, placeholder);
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
  const bool has_words = options.resume_flag || options.resume_words;
  if (options.resume_flag && options.resume_words)
    throw UserError("give --resume-flag or --resume-words (script.resume_words), not both");
  if (options.resumes_itself && (options.is_told_to_resume() || has_place)) {
    throw UserError(
        "--resumes-itself (script.resumes_itself) goes with neither --resume-flag, --resume-words, "
        "{{resume}} nor "
        "{{checkpoint}}");
  }
  const bool wants_to =
      options.is_told_to_resume() || has_place || (options.checkpoints && !options.resumes_itself);
  if (!wants_to || (options.checkpoints && options.is_told_to_resume() && has_words == has_place)) return;
  throw UserError("to resume from a checkpoint, rebatch also needs {}",
                  !options.checkpoints ? "--checkpoints GLOB (script.checkpoints)"
                  : !has_words
                      ? "--resume-flag=FLAG (script.resume_flag) or --resume-words, or else --resumes-itself"
                      : "{resume} in the command, where the flag and the path go");
}

}  // namespace

bool ScriptOptions::has(std::string_view placeholder) const {
  return has_placeholder(command, placeholder) || has_placeholder({template_text}, placeholder);
}

bool ScriptOptions::names_template(const std::string& word) const {
  return template_file && (word == *template_file || word.ends_with("=" + *template_file));
}

Words ScriptOptions::words_for_resume() const {
  const std::string path(kCheckpoint);
  if (resume_flag)
    return resume_flag->ends_with('=') ? Words{*resume_flag + path} : Words{*resume_flag, path};
  Words words = split(resume_words.value_or(""), ' ');
  std::erase(words, "");
  return words;
}

ScriptOptions ScriptOptions::read(Settings& settings) {
  ScriptOptions options;
  options.command = settings.list("script.command");
  options.wrapper = settings.list("script.wrapper");
  options.setup = settings.list("script.setup");
  options.checkpoints = settings.text("script.checkpoints");
  options.resume_flag = settings.text("script.resume_flag");
  options.resume_words = settings.text("script.resume_words");
  options.accumulates_itself = settings.flag("script.accumulates_itself", false);
  options.template_file = settings.text("script.template");
  if (options.template_file) {
    const auto text = read_file(*options.template_file);
    if (!text) settings.reject("script.template", "cannot be read; its path starts at the working folder");
    options.template_text = *text;
  }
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
  Words texts = words_for_resume();
  texts.insert(texts.end(), command.begin(), command.end());
  texts.push_back(template_text);
  if (const auto typo = misspelt_placeholder(texts)) {
    throw UserError("{} is no placeholder; did you mean {}?", typo->first, typo->second);
  }
  check_template(*this);
  check_batch(*this, job);
  check_resuming(*this);
}

}  // namespace rebatch
