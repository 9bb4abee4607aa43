#include "spank_plugin/ledger.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <thread>

#include "common/error.h"
#include "spank_plugin/placement.h"

namespace rebatch::plugin {
namespace {

constexpr const char* kPublicMark = "public";

// Others may write to a sticky folder on the way, such as /tmp: they cannot replace what is root's in it.
void require_trusted(const fs::path& path, bool on_the_way) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) throw_errno("cannot use {} for the ledger", path.string());
  const bool open_to_others = !S_ISLNK(status.st_mode) && (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  const bool sticky = (status.st_mode & S_ISVTX) != 0;
  if ((status.st_uid != 0 && status.st_uid != geteuid()) || (open_to_others && !(on_the_way && sticky))) {
    throw UserError("the ledger is not safe, as users can change {}; tell your administrator", path.string());
  }
}

void require_trusted_way(const fs::path& path) {
  for (const fs::path& way : {path, fs::canonical(path)}) {
    fs::path passed;
    for (const auto& part : way) require_trusted(passed /= part, true);
  }
}

// Modes are set outright here and below, because slurmstepd takes on the job's umask.
void make_public_folder(const fs::path& path) {
  if (mkdir(path.c_str(), 0755) == 0) chmod(path.c_str(), 0755);
}

fs::path make_trusted_folder(const fs::path& given) {
  fs::path path = given.has_filename() ? given : given.parent_path();
  require_trusted_way(path.parent_path());
  make_public_folder(path);
  require_trusted(path, false);
  if (fs::is_symlink(path)) {
    require_trusted_way(path);
    require_trusted(fs::canonical(path), false);
  }
  return path;
}

// The file stays root's, so its reader cannot change it. Without ACLs, only root can read it.
void let_read(int fd, uid_t reader) {
  constexpr auto kNoId = static_cast<std::uint32_t>(ACL_UNDEFINED_ID);
  const struct {
    posix_acl_xattr_header header;
    std::array<posix_acl_xattr_entry, 5> entries;
  } acl{{POSIX_ACL_XATTR_VERSION},
        {{{ACL_USER_OBJ, ACL_READ | ACL_WRITE, kNoId},
          {ACL_USER, ACL_READ, reader},
          {ACL_GROUP_OBJ, 0, kNoId},
          {ACL_MASK, ACL_READ, kNoId},
          {ACL_OTHER, 0, kNoId}}}};
  fsetxattr(fd, "system.posix_acl_access", &acl, sizeof acl, 0);
}

void write_ledger_file(const fs::path& path, std::string_view text, std::optional<uid_t> only_reader = {}) {
  AtomicFile file(path, 0600);
  fchmod(file.fd(), only_reader ? 0600 : 0644);
  if (only_reader) let_read(file.fd(), *only_reader);
  file.write(text);
  file.commit(Sync::kNo);
}

// Whoever can open a file can lock it, so these are for root alone.
Fd open_lock_file(const fs::path& path) { return open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600); }

}  // namespace

Ledger::Ledger(const fs::path& path) : folder_(make_trusted_folder(path)) {
  make_public_folder(folder_.jobs_folder());
  require_trusted(folder_.jobs_folder(), false);
}

Fd Ledger::keep_alive(JobId job) const {
  Fd alive = open_lock_file(folder_.alive_file());
  struct flock mark = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = job, .l_len = 1};
  if (fcntl(alive.get(), F_OFD_SETLK, &mark) != 0)
    throw_errno("cannot lock {}", folder_.alive_file().string());
  return alive;
}

bool Ledger::has(JobId job) const { return fs::exists(folder_.job_file(job)); }

std::vector<JobId> Ledger::sweep() const {
  if (ended_jobs().empty()) return {};
  const Fd locked = lock();
  return drop_ended_jobs();
}

Reservation Ledger::reserve(const std::function<Reservation(std::vector<Reservation>)>& decide) const {
  const Fd locked = lock();
  drop_ended_jobs();
  auto [reservations, damaged] = folder_.read_all();
  if (!damaged.empty()) {
    throw Busy(
        fmt::format("the ledger entry {} is damaged; it goes when that job ends, or when root removes it",
                    folder_.job_file(damaged.front()).string()));
  }
  Reservation reservation = decide(std::move(reservations));
  write_ledger_file(folder_.job_file(reservation.job), format_reservation(reservation),
                    is_public() ? std::nullopt : std::optional<uid_t>(reservation.uid));
  write_totals();
  return reservation;
}

void Ledger::set_public(bool is_public) const {
  if (is_public) {
    write_ledger_file(folder_.path() / kPublicMark, "");
  } else {
    fs::remove(folder_.path() / kPublicMark);
  }
}

bool Ledger::is_public() const { return fs::exists(folder_.path() / kPublicMark); }

// The holder may be a suspended slurmstepd, so the wait has an end.
Fd Ledger::lock() const {
  Fd file = open_lock_file(folder_.path() / "lock");
  const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw_errno("cannot lock the ledger in {}", folder_.path().string());
    if (std::chrono::steady_clock::now() > deadline) {
      throw Busy(fmt::format("the ledger in {} stays locked; try later", folder_.path().string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return file;
}

std::vector<JobId> Ledger::ended_jobs() const {
  auto jobs = folder_.jobs();
  std::erase_if(jobs, [&](JobId job) { return !folder_.has_ended(job); });
  return jobs;
}

std::vector<JobId> Ledger::drop_ended_jobs() const {
  auto ended = ended_jobs();
  for (const JobId job : ended) fs::remove(folder_.job_file(job));
  if (!ended.empty()) write_totals();
  return ended;
}

void Ledger::write_totals() const {
  write_ledger_file(folder_.totals_file(), format_totals(sum_by_gpu(folder_.read_all().reservations)));
}

}  // namespace rebatch::plugin
