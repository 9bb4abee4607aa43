// The lines of a run's events.jsonl, each kind as a type. docs/run-folder.md describes them for users.
//
// A kind's fields() names its keys once, for writing and for reading. A reader takes a value of the wrong
// type for a missing one. A key with an AtLeast must be there, or the whole line counts as damaged.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/size.h"

namespace rebatch {

inline constexpr std::size_t kLongestEventLine = 1 << 20;

// The batch sizes of an attempt.
struct Sizes {
  std::int64_t micro = 0;
  std::int64_t ceiling = 0;  // a worker may grow up to here
  std::int64_t eval = 0;
  std::int64_t workers = 0;  // a script's data-loader workers
  bool recompute = false;    // a trainer's activations

  bool operator==(const Sizes&) const = default;
};

namespace event {

// The least value of a number, or the least length of a text.
struct AtLeast {
  std::int64_t least;
};

using Count = std::optional<std::int64_t>;
using Number = std::optional<double>;

void size_fields(Sizes& sizes, auto& field, std::optional<AtLeast> needed) {
  field("micro_batch", sizes.micro, needed);
  field("micro_ceiling", sizes.ceiling, needed);
  field("eval_batch", sizes.eval, needed);
  field("workers", sizes.workers);
  field("recompute", sizes.recompute);
}

// The one kind whose lines do not name it.
struct Step {
  static constexpr std::string_view kKind = "step";
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t attempt = 0;
  Number loss, grad_norm, seconds;
  Count examples, micro_batch, memory, memory_limit;
  std::int64_t passes = 0;
  std::int64_t recomputed = 0;

  void fields(auto& field) {
    field("step", step, AtLeast{1});
    field("epoch", epoch);
    field("attempt", attempt);
    field("loss", loss);
    field("grad_norm", grad_norm);
    field("seconds", seconds);
    field("examples", examples);
    field("micro_batch", micro_batch);
    field("memory", memory);
    field("memory_limit", memory_limit);
    field("passes", passes);
    field("recomputed", recomputed);
  }
};

struct Launch {
  static constexpr std::string_view kKind = "launch";
  std::int64_t format = 0;
  std::string version, run_id, slurm_job, footprint;
  std::int64_t global_batch = 0;  // as the user gave it; 0 for none

  void fields(auto& field) {
    field("format", format, AtLeast{0});
    field("version", version);
    field("run_id", run_id, AtLeast{1});
    field("slurm_job", slurm_job);
    field("footprint", footprint);
    field("global_batch", global_batch);
  }
};

struct Attempt {
  static constexpr std::string_view kKind = "attempt";
  std::int64_t attempt = 0;
  std::int64_t world_size = 0;
  Count global_batch;
  std::vector<std::string> nodes;
  std::string resources;
  Sizes sizes;

  void fields(auto& field) {
    field("attempt", attempt);
    field("world_size", world_size, AtLeast{1});
    field("global_batch", global_batch);
    field("nodes", nodes);
    field("resources", resources);
    size_fields(sizes, field, AtLeast{0});
  }
};

struct Ready {
  static constexpr std::string_view kKind = "ready";
  std::int64_t at_step = 0;
  std::int64_t last_step = 0;
  std::int64_t steps_per_epoch = 0;
  std::string source, setup;

  // Format 1 names the device only as the first word of `setup`.
  bool on_gpu() const { return !setup.starts_with("CPU"); }

  void fields(auto& field) {
    field("at_step", at_step, AtLeast{0});
    field("last_step", last_step);
    field("steps_per_epoch", steps_per_epoch);
    field("source", source);
    field("setup", setup);
  }
};

struct Resize {
  static constexpr std::string_view kKind = "resize";
  std::int64_t micro_batch = 0;
  std::int64_t was = 0;
  std::optional<std::string> cause;  // none when it grows
  std::string text;

  void fields(auto& field) {
    field("micro_batch", micro_batch, AtLeast{1});
    field("was", was);
    field("cause", cause);
    field("text", text);
  }
};

struct SavedState {
  std::int64_t at_step = 0;
  std::string path;
  std::int64_t rank = 0;
  Number write_seconds, stall_seconds;

  void fields(auto& field, std::optional<AtLeast> needs_path = {}) {
    field("at_step", at_step, AtLeast{0});
    field("path", path, needs_path);
    field("rank", rank);
    field("write_seconds", write_seconds);
    field("stall_seconds", stall_seconds);
  }
};

struct Checkpoint : SavedState {
  static constexpr std::string_view kKind = "checkpoint";
};

struct Snapshot : SavedState {
  static constexpr std::string_view kKind = "snapshot";
  void fields(auto& field) { SavedState::fields(field, AtLeast{1}); }
};

struct Validation {
  static constexpr std::string_view kKind = "validation";
  std::int64_t at_step = 0;
  std::int64_t epoch = 0;
  Number valid_loss;
  bool best = false;

  void fields(auto& field) {
    field("at_step", at_step, AtLeast{0});
    field("epoch", epoch);
    field("valid_loss", valid_loss);
    field("best", best);
  }
};

// What is not known is left out of its line; the other kinds write null.
struct Usage {
  static constexpr std::string_view kKind = "usage";
  Count host_memory, host_limit, gpu_memory, gpu_limit;
  // As a script printed them.
  Count epoch, first_step, at_step, last_step;
  Number loss;

  void fields(auto& field) {
    field("host_memory", host_memory);
    field("host_limit", host_limit);
    field("gpu_memory", gpu_memory);
    field("gpu_limit", gpu_limit);
    field("epoch", epoch);
    field("first_step", first_step);
    field("at_step", at_step);
    field("last_step", last_step);
    field("loss", loss);
  }
};

// A line of a kind that this release does not know is read as a note too.
struct Note {
  static constexpr std::string_view kKind = "note";
  std::string text;
  Count rank;

  void fields(auto& field) {
    field("text", text);
    field("rank", rank);
  }
};

struct Death {
  static constexpr std::string_view kKind = "death";
  std::string cause, text;
  Sizes next_sizes;  // all 0 where an earlier release left them out
  Count rank;
  std::string output;

  void fields(auto& field) {
    field("cause", cause, AtLeast{1});
    field("text", text);
    size_fields(next_sizes, field, std::nullopt);
    field("rank", rank);
    field("output", output);
  }
};

struct End {
  static constexpr std::string_view kKind = "end";
  std::string state, text;
  bool requeue = false;
  bool progress = false;

  void fields(auto& field) {
    field("state", state, AtLeast{1});
    field("text", text);
    field("requeue", requeue);
    field("progress", progress);
  }
};

using Any = std::variant<Step, Snapshot, Usage, Launch, Attempt, Ready, Resize, Checkpoint, Validation, Death,
                         End, Note>;

struct Record {
  Any what;
  Number time;  // Unix seconds

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
};

// With its line end. Texts are cut, so that no line is too long for a reader.
std::string to_line(Record record);
// Nothing if the line is damaged: too long, no JSON object, or without what its kind must have.
std::optional<Record> from_line(std::string_view line);

}  // namespace event
}  // namespace rebatch
