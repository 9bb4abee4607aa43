#include "launcher/run_folder/event_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/error.h"

namespace rebatch {

void EventReader::read(const Taker& take) {
  // The first launch, with the run's random id.
  constexpr std::size_t kBeginning = 256;
  const Fd file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return;
  if (!file) throw_errno("cannot read {}", path_.string());

  std::string block(kLongestEventLine + 1, '\0');
  bool in_long_line = false;
  for (std::int64_t at = offset_;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file.get(), block.data(), block.size(), at));
    if (count < 0) throw_errno("cannot read {}", path_.string());
    std::string_view lines(block.data(), count);
    lines = lines.substr(0, lines.rfind('\n') + 1);
    if (lines.empty() && count < std::ssize(block)) return;
    if (at == 0) beginning_ = lines.substr(0, kBeginning);
    at += lines.empty() ? count : std::ssize(lines);
    // A whole block with no line end is part of a line that is too long. That is dropped up to its end.
    const bool began_in_long_line = in_long_line;
    in_long_line = lines.empty();
    if (in_long_line) continue;
    if (began_in_long_line) lines.remove_prefix(lines.find('\n') + 1);
    offset_ = at;
    take_lines(lines, take);
  }
}

void EventReader::take_lines(std::string_view lines, const Taker& take) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(line.size() + 1);
    // Parsing is most of the work, so the lines of steps are told from the others by their text.
    if (stride_ > 1 && line.find(R"("event")") == std::string_view::npos) {
      skipped_.push_back(line);
      if (std::ssize(skipped_) >= stride_) take_last_skipped(take);
    } else if (const auto record = event::from_line(line)) {
      if (record->as<event::Snapshot>() == nullptr) take_last_skipped(take);
      take(*record);
    }
  }
  take_last_skipped(take);
}

void EventReader::take_last_skipped(const Taker& take) {
  for (auto line = skipped_.rbegin(); line != skipped_.rend(); ++line) {
    if (const auto record = event::from_line(*line)) {
      take(*record);
      break;
    }
  }
  skipped_.clear();
}

bool EventReader::was_replaced() const {
  const Fd file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  std::string beginning(beginning_.size(), '\0');
  return offset_ > 0 && (pread(file.get(), beginning.data(), beginning.size(), 0) < 0 ||
                         beginning != beginning_ || lseek(file.get(), 0, SEEK_END) < offset_);
}

}  // namespace rebatch
