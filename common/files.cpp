#include "common/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <random>

#include "common/error.h"

namespace rebatch {

void Fd::reset(int fd) noexcept {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

Fd open_file(const fs::path& path, int flags, unsigned mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) throw_errno("cannot open {}", path.string());
  return fd;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> read_file(const fs::path& path) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return std::nullopt;
  std::string text;
  std::array<char, 16384> block;
  for (ssize_t count = 0; (count = read(fd.get(), block.data(), block.size())) != 0;) {
    if (count > 0) text.append(block.data(), count);
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
  return text;
}

bool is_private_folder(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

std::optional<std::int64_t> keyed_number(std::string_view text, std::string_view key) {
  for (auto at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    const auto start = text.find_first_not_of(" \t", at + key.size());
    if ((at > 0 && text[at - 1] != '\n') || start == at + key.size() || start == text.npos) continue;
    std::int64_t value = 0;
    if (std::from_chars(text.data() + start, text.data() + text.size(), value).ec == std::errc{})
      return value;
  }
  return std::nullopt;
}

// Writes that bypass the cache must be aligned in memory, place and length.
struct alignas(4096) AtomicFile::Block {
  std::array<char, 2 << 20> bytes;
};

AtomicFile::AtomicFile(fs::path target, unsigned mode)
    : target_(std::move(target)),
      partial_(fmt::format("{}.{:08x}{}", target_.string(), std::random_device{}(), kPartialSuffix)),
      fd_(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  if (!fd_) throw_errno("cannot write {}", target_.string());
}

AtomicFile::~AtomicFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

void AtomicFile::bypass_cache() {
  if (fcntl(fd_.get(), F_SETFL, O_DIRECT) == 0) block_ = std::make_unique<Block>();
}

void AtomicFile::write(std::string_view bytes) {
  if (!block_) return write_through(bytes);
  while (!bytes.empty()) {
    const std::size_t count = bytes.copy(&block_->bytes[filled_], block_->bytes.size() - filled_);
    bytes.remove_prefix(count);
    filled_ += count;
    if (filled_ == block_->bytes.size()) write_through({block_->bytes.data(), std::exchange(filled_, 0)});
  }
}

void AtomicFile::write_through(std::string_view bytes) {
  if (!write_all(fd_.get(), bytes)) throw_errno("cannot write {}", target_.string());
}

void AtomicFile::commit(Sync sync) {
  if (block_) {
    fcntl(fd_.get(), F_SETFL, 0);
    write_through({block_->bytes.data(), filled_});
  }
  // On NFS a full disk may show only at fsync or close.
  if ((sync == Sync::kYes && fsync(fd_.get()) != 0) || close(fd_.release()) != 0 ||
      rename(partial_.c_str(), target_.c_str()) != 0) {
    throw_errno("cannot write {}", target_.string());
  }
  partial_.clear();
  // Some file systems cannot sync a folder; the file is whole either way.
  if (sync == Sync::kYes) fsync(open_file(fs::absolute(target_).parent_path(), O_RDONLY | O_DIRECTORY).get());
}

void replace_file(const fs::path& target, std::string_view bytes, Sync sync) {
  AtomicFile file(target);
  file.write(bytes);
  file.commit(sync);
}

}  // namespace rebatch
