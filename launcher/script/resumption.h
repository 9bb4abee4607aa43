#pragma once

#include "launcher/script/checkpoints.h"
#include "launcher/script/options.h"
#include "launcher/script/placeholders.h"

namespace rebatch {

// Which of a script's checkpoints each attempt goes on from. Once there has been one, it is never none.
class Resumption {
 public:
  explicit Resumption(const ScriptOptions& options) : options_(options) {}

  // Before an attempt. Returns lines for the user; throws UserError if every checkpoint is unusable.
  std::vector<std::string> choose();

  const std::optional<ScriptCheckpoint>& chosen() const { return chosen_; }
  // What {resume} becomes.
  Words words() const;

  // Since choose().
  bool has_new_checkpoint() const;
  bool is_being_written() const;
  // If nothing matches the pattern: a checkpoint that the script seems to have written elsewhere in
  // the last `seconds`.
  std::optional<fs::path> stray(double seconds) const;

  // Gives the chosen checkpoint up. Returns the one before it, unless that is what has just been tried.
  std::optional<std::string> fall_back();

 private:
  std::vector<ScriptCheckpoint> find() const;

  const ScriptOptions& options_;
  std::vector<ScriptCheckpoint> known_;
  std::optional<ScriptCheckpoint> chosen_;
  std::optional<ScriptCheckpoint> given_up_;
};

}  // namespace rebatch
