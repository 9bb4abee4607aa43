#pragma once

#include "launcher/workload/checkpoints.h"
#include "launcher/workload/script_options.h"

namespace rebatch {

// Which of a script's checkpoints each attempt goes on from. Once there has been one, it is never none.
class Resumption {
 public:
  explicit Resumption(const ScriptOptions& options) : options_(options) {}

  // Before an attempt. Returns lines for the user; throws UserError if every checkpoint is unusable.
  std::vector<std::string> choose();

  const std::optional<ScriptCheckpoint>& chosen() const { return chosen_; }
  // Whether a start now would go on from some earlier state, for all that is known.
  bool would_resume() const;

  // Since choose().
  bool has_new_checkpoint() const;
  bool has_cut_a_checkpoint() const;
  bool is_being_written() const;
  // If nothing matches the pattern: a checkpoint that the script seems to have written elsewhere in
  // the last `seconds`.
  std::optional<fs::path> stray(double seconds) const;

  // The checkpoint that would be chosen without the chosen one, if the script can be pointed at it.
  std::optional<std::string> older() const;
  // Copies the chosen checkpoint into `folder`, since the script may write over it, and never chooses it
  // again. Returns the copy. Throws UserError if there can be none.
  fs::path abandon(const fs::path& folder);

 private:
  std::vector<ScriptCheckpoint> find() const;
  bool is_usable(const ScriptCheckpoint& checkpoint) const;
  bool is_new(const ScriptCheckpoint& checkpoint) const;

  const ScriptOptions& options_;
  std::vector<ScriptCheckpoint> known_;
  std::optional<ScriptCheckpoint> chosen_;
  std::vector<ScriptCheckpoint> abandoned_;
};

}  // namespace rebatch
