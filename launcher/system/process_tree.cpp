#include "launcher/system/process_tree.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <sstream>
#include <thread>

#include "common/clock.h"
#include "common/files.h"

namespace rebatch {
namespace {

std::set<pid_t> spared_sessions;

MemoryHeld add_up_memory(const std::vector<pid_t>& processes, const char* file, const std::string& kind) {
  MemoryHeld held;
  for (const pid_t process : processes) {
    const std::string text = read_file(fmt::format("/proc/{}/{}", process, file)).value_or("");
    const Bytes kibibytes =
        keyed_number(text, kind + "Anon:").value_or(0) + keyed_number(text, kind + "Shmem:").value_or(0);
    held = {held.total + kibibytes * kKiB, std::max(held.largest, kibibytes * kKiB)};
  }
  return held;
}

// The number after `key` in a file of /proc; 0 if it is not there.
std::uint64_t number_after(const std::string& text, const std::string& key, int base) {
  const auto at = text.find(key);
  return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + key.size(), nullptr, base);
}

}  // namespace

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::vector<pid_t> descendants() {
  std::vector<pid_t> found{getpid()};
  for (std::size_t next = 0; next < found.size(); ++next) {
    std::error_code gone;
    for (fs::directory_iterator thread(fmt::format("/proc/{}/task", found[next]), gone);
         thread != fs::directory_iterator(); thread.increment(gone)) {
      std::istringstream children(read_file(thread->path() / "children").value_or(""));
      for (pid_t child = 0; children >> child;) found.push_back(child);
    }
  }
  found.erase(found.begin());
  return found;
}

void spare_session(pid_t session) { spared_sessions.insert(session); }

void end_descendants(pid_t spared_session) {
  constexpr double kPatience = 20;
  for (const auto start = std::chrono::steady_clock::now(); seconds_since(start) < kPatience;) {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (reaped < 0) return;
    std::vector<pid_t> left = descendants();
    if (spared_session != 0 || !spared_sessions.empty()) {
      // Any other process has a child of this one above it, which stays listed until it is reaped.
      std::erase_if(left, [&](pid_t process) {
        const pid_t session = getsid(process);
        return spared_sessions.contains(session) || (spared_session != 0 && session == spared_session);
      });
      if (left.empty()) return;
    }
    for (const pid_t process : left) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

bool is_data_loader(pid_t process) {
  return read_file(fmt::format("/proc/{}/comm", process)) == "pt_data_worker\n";
}

bool handles_signal(pid_t process, int signal) {
  const std::string status = read_file(fmt::format("/proc/{}/status", process)).value_or("");
  return status.find("\nState:\tZ") == std::string::npos &&
         (number_after(status, "\nSigCgt:", 16) >> (signal - 1) & 1) != 0;
}

std::vector<fs::path> files_being_written(pid_t process) {
  std::vector<fs::path> files;
  std::error_code gone;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", process), gone);
       entry != fs::directory_iterator(); entry.increment(gone)) {
    const std::string number = entry->path().filename();
    const fs::path file = fs::read_symlink(*entry, gone);
    if (number == "1" || number == "2" || !file.is_absolute() || !entry->is_regular_file(gone)) continue;
    const std::string info = read_file(fmt::format("/proc/{}/fdinfo/{}", process, number)).value_or("");
    const std::uint64_t flags = number_after(info, "\nflags:", 8);
    if ((flags & O_ACCMODE) != O_RDONLY && (flags & O_APPEND) == 0) files.push_back(file);
  }
  return files;
}

MemoryHeld memory_held(const std::vector<pid_t>& processes) {
  return processes.size() > 1 ? proportional_memory(processes) : add_up_memory(processes, "status", "Rss");
}

MemoryHeld proportional_memory(const std::vector<pid_t>& processes) {
  return add_up_memory(processes, "smaps_rollup", "Pss_");
}

}  // namespace rebatch
