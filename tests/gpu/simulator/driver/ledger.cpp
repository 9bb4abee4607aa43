// How much of each GPU is free, counted over all the processes that share the folder FAKE_DRIVER.
#include <fcntl.h>
#include <sys/file.h>

#include <map>
#include <mutex>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

struct Ledger {
  const std::filesystem::path folder = text_setting("FAKE_DRIVER");
  std::mutex mutex;
  std::map<std::string, std::size_t> own;  // bytes, by UUID

  std::size_t free_on(const ListedGpu& gpu) {
    std::size_t taken = own[gpu.uuid] / kMebibyte + hog_mebibytes();
    for (const Holding& holding : holdings_of(folder, gpu.uuid)) {
      if (holding.pid != getpid()) taken += holding.mebibytes;
    }
    return (gpu.mebibytes - std::min(taken, gpu.mebibytes)) * kMebibyte;
  }

  void publish() const {
    if (folder.empty()) return;
    const std::string pid = std::to_string(getpid());
    std::ofstream text(folder / "held" / ("." + pid));
    for (const auto& [uuid, size] : own) {
      if (size > 0) text << uuid << ' ' << size / kMebibyte << '\n';
    }
    text.close();
    std::filesystem::rename(folder / "held" / ("." + pid), folder / "held" / pid);
  }
};

// Keeps two processes from taking the same free bytes.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : file_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    while (flock(file_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    flock(file_, LOCK_UN);  // a child that was forked meanwhile has the file open too
    close(file_);
  }

 private:
  int file_;
};

}  // namespace

std::size_t free_bytes(int gpu) {
  auto& ledger = lasting<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  return ledger.free_on(visible_gpus()[gpu]);
}

bool take_bytes(int gpu, std::size_t size) {
  auto& ledger = lasting<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  const FolderLock others(ledger.folder);
  if (size > ledger.free_on(visible_gpus()[gpu])) return false;
  ledger.own[visible_gpus()[gpu].uuid] += size;
  ledger.publish();
  return true;
}

void return_bytes(int gpu, std::size_t size) {
  auto& ledger = lasting<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  ledger.own[visible_gpus()[gpu].uuid] -= size;
  ledger.publish();
}

}  // namespace rebatch::simulator
