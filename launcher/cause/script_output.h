// What a script's output tells of where it was. Any answer may be wrong, so none may stop a run by itself.
#pragma once

#include <compare>
#include <optional>
#include <string_view>

#include "common/size.h"

namespace rebatch {

struct Position {
  std::optional<std::int64_t> epoch;
  std::optional<std::int64_t> step;

  auto operator<=>(const Position&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// The last of each that `output` names: "epoch 3", "step=120", "iter: 7", or a tqdm bar's count.
Position last_position(std::string_view output);
Position first_position(std::string_view output);

struct PrintedProgress {
  Position position;
  std::optional<std::int64_t> last_step;  // of the whole run: "step 120/5000" on a line that names no epoch
  std::optional<double> loss;             // in training
};

// The newest of each in the last few lines.
PrintedProgress last_progress(std::string_view output);

enum class Activity { kUnknown, kStarting, kLoading, kTraining, kValidating, kSaving };

// From the start of the last Python traceback on; empty if there is none.
std::string_view last_traceback(std::string_view output);
// By the functions in the last Python traceback.
Activity activity_in_traceback(std::string_view output);
// By the last line, for a process that was killed without one: "Saving ...", "Validating ...".
Activity activity_in_last_line(std::string_view output);

// Of PyTorch's out-of-memory message: what its allocator holds and cannot use.
std::optional<Bytes> reserved_but_unused(std::string_view output);

}  // namespace rebatch
