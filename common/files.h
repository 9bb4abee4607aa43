#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace rebatch {

namespace fs = std::filesystem;

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) noexcept;
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Adds O_CLOEXEC; throws std::system_error.
Fd open_file(const fs::path& path, int flags, unsigned mode = 0666);

// Returns false, with errno set, unless every byte was written. Waits on a non-blocking descriptor.
bool write_all(int fd, std::string_view bytes);

// A file that is missing or cannot be read is an ordinary answer.
std::optional<std::string> read_file(const fs::path& path);

// A real folder, and no link, that is this user's and that no one else can enter.
bool is_private_folder(const fs::path& path);

// The number after `key` at the start of a line, as /proc and cgroup files have them.
std::optional<std::int64_t> keyed_number(std::string_view text, std::string_view key);

enum class Sync { kNo, kYes };

// Writes beside the target and renames on commit, so that a reader sees the old file or the whole new one.
// Without a commit nothing is left, unless the process is killed: such leftovers end in kPartialSuffix.
class AtomicFile {
 public:
  static constexpr std::string_view kPartialSuffix = ".partial";

  explicit AtomicFile(fs::path target, unsigned mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Before the first write(): keeps the file out of the page cache, where the file system can. Filling the
  // cache is most of the processor time of a large write, and its pages are charged to the job.
  void bypass_cache();
  void write(std::string_view bytes);
  // For libraries that write through a descriptor.
  int fd() const { return fd_.get(); }
  void commit(Sync sync);

 private:
  struct Block;

  void write_through(std::string_view bytes);

  fs::path target_;
  fs::path partial_;
  Fd fd_;
  std::unique_ptr<Block> block_;
  std::size_t filled_ = 0;
};

void replace_file(const fs::path& target, std::string_view bytes, Sync sync = Sync::kYes);

}  // namespace rebatch
