#pragma once

#include <functional>
#include <limits>

#include "common/files.h"
#include "launcher/run_folder/events.h"

namespace rebatch {

inline fs::path events_file(const fs::path& folder) { return folder / "events.jsonl"; }

// Reads a run's events in constant memory, while they are being written. A line that is damaged or too long
// is passed over. A last line without its end is no line yet: its writer is at work, or has crashed.
class EventReader {
 public:
  using Taker = std::function<void(const event::Record&)>;

  // Steps are most of the file, so a reader may ask for only every `stride`th. It still gets the last sound
  // step before any other event but a snapshot, and the very last.
  static constexpr std::int64_t kFewestSteps = std::numeric_limits<std::int64_t>::max();
  EventReader(const fs::path& folder, std::int64_t stride) : path_(events_file(folder)), stride_(stride) {}

  // Goes on from where the last call ended. A missing file has no events; one that cannot be read throws.
  void read(const Taker& take);

  // The end of the last whole line that was read.
  std::int64_t offset() const { return offset_; }
  // Whether the file no longer begins with what was read, because the run was removed and started anew.
  bool was_replaced() const;
  void rewind() { offset_ = 0; }

 private:
  void take_lines(std::string_view lines, const Taker& take);
  void take_last_skipped(const Taker& take);

  fs::path path_;
  std::int64_t stride_;
  std::int64_t offset_ = 0;
  std::string beginning_;
  std::vector<std::string_view> skipped_;
};

}  // namespace rebatch
