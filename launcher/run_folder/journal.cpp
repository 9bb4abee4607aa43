#include "launcher/run_folder/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"

namespace rebatch {
namespace {

const fs::path& made(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw UserError("cannot make the run folder {}: {}", folder.string(), error.message());
  return folder;
}

}  // namespace

Journal::Journal(const fs::path& folder)
    : folder_(made(folder)),
      lease_(folder),
      file_(open_file(events_file(folder), O_RDWR | O_CREAT | O_APPEND)),
      tensorboard_(folder) {
  EventReader events(folder, EventReader::kFewestSteps);
  history_.catch_up(events);
  // Cuts off a last line that a crash tore, so that every line of the file is JSON.
  if (lseek(file_.get(), 0, SEEK_END) > events.offset() && ftruncate(file_.get(), events.offset()) != 0)
    throw_errno("cannot mend the run's events");
}

void Journal::append(event::Any what) {
  const std::string line = event::to_line({std::move(what), unix_time()});
  // As a reader gets it, so that this process and the next know the same.
  if (const auto record = event::from_line(line)) {
    if (!lease_.lost()) tensorboard_.take(*record, history_);
    history_.apply(*record);
  }
  unwritten_ += line;
  flush();
}

bool Journal::flush() {
  if (lease_.lost()) throw UserError("another process has taken over {}", folder_.string());
  while (!unwritten_.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file_.get(), unwritten_.data(), unwritten_.size()));
    if (written <= 0) return false;
    unwritten_.erase(0, written);
  }
  return true;
}

void Journal::sync() {
  if (flush()) fdatasync(file_.get());
}

}  // namespace rebatch
