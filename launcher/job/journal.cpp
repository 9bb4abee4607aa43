#include "launcher/job/journal.h"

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

// Cuts off a last line that a crash tore, so that every line of the file is JSON.
void drop_torn_line(int file) {
  const off_t size = lseek(file, 0, SEEK_END);
  off_t end = size;
  for (char last = 0; end > 0 && pread(file, &last, 1, end - 1) == 1 && last != '\n';) --end;
  if (end < size && ftruncate(file, end) != 0) throw_errno("cannot mend the run's events");
}

}  // namespace

Journal::Journal(const fs::path& folder)
    : folder_(made(folder)),
      lease_(folder),
      file_(open_file(History::file(folder), O_RDWR | O_CREAT | O_APPEND)) {
  drop_torn_line(file_.get());
  history_ = History::read(folder);
}

void Journal::append(Json event) {
  event["time"] = unix_time();
  history_.apply(event);
  unwritten_ += json_line(event);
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
