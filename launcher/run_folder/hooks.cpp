#include "launcher/run_folder/hooks.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <sstream>

#include "common/clock.h"
#include "launcher/system/process_tree.h"
#include "launcher/system/text.h"

namespace rebatch {
namespace {

// $0 is the key, $1 the time limit, and $2 the command.
constexpr const char* kHookShell = R"sh(timeout --kill-after=1 "$1" /bin/sh -c "$2" 3>&-
case $? in
  0) exit ;;
  124 | 137) failure="$0 was killed after $1 s (run.hook_timeout)" ;;
  *) failure="$0 exited with status $?" ;;
esac
echo "$failure"
echo "$failure; see logs/hooks.log in the run folder" >&3)sh";

}  // namespace

void Hooks::notice_size(const History& history) {
  const AttemptRecord& now = history.attempts.back();
  const std::int64_t micro_was = std::exchange(micro_batch_, now.micro_batch);
  const std::int64_t world_was = std::exchange(world_size_, now.world_size);
  if (!job_.on_shrink || (micro_batch_ >= micro_was && world_size_ >= world_was)) return;
  start("shrink", *job_.on_shrink, history,
        {{"REBATCH_STATE", "running"},
         {"REBATCH_REASON", history.last_decision},
         {"REBATCH_CAUSE", history.last_cause},
         {"REBATCH_MICRO_BATCH_WAS", std::to_string(micro_was)},
         {"REBATCH_WORLD_SIZE_WAS", std::to_string(world_was)}});
}

void Hooks::notice_end(const History& history, int status) {
  if (!job_.on_end) return;
  start("end", *job_.on_end, history,
        {{"REBATCH_STATE", history.ending},
         {"REBATCH_REASON", history.reason},
         {"REBATCH_CAUSE", status == 0 ? "" : history.last_cause},
         {"REBATCH_EXIT_STATUS", std::to_string(status)}});
}

void Hooks::start(const char* event, const std::string& command, const History& history, Facts facts) try {
  constexpr std::size_t kLongestReason = 4 * kKiB;
  facts["REBATCH_REASON"] = printable(facts["REBATCH_REASON"].substr(0, kLongestReason));
  facts.insert({{"REBATCH_EVENT", event},
                {"REBATCH_DIR", job_.dir},
                {"REBATCH_STEP", std::to_string(history.progress.step)},
                {"REBATCH_GLOBAL_BATCH", std::to_string(history.global_batch)},
                {"REBATCH_MICRO_BATCH", std::to_string(history.global_batch > 0 ? history.sizes.micro : 0)},
                {"REBATCH_WORLD_SIZE", std::to_string(history.world_size())}});
  const Fd nothing = open_file("/dev/null", O_RDWR);
  // A full disk is just what the user wants to hear of.
  std::error_code ignored;
  fs::create_directory(job_.dir / "logs", ignored);
  const Fd log(open((job_.dir / "logs/hooks.log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  const int output = (log ? log : nothing).get();
  spare_session(spawn({{"/bin/sh", "-c", kHookShell, fmt::format("run.on_{}", event),
                        std::to_string(job_.hook_timeout), command},
                       facts,
                       {kSecretVariable}},
                      {nothing.get(), output, output, failures_.write.get(), /*own_session=*/true}));
} catch (const std::runtime_error& error) {
  write_all(failures_.write.get(), fmt::format("run.on_{} did not start: {}\n", event, error.what()));
}

std::vector<std::string> Hooks::finish() {
  // A process that is stuck in the kernel outlives its kill.
  const auto patience = static_cast<double>(job_.hook_timeout + 5);
  failures_.write.reset();
  std::stringstream text;
  std::array<char, 4096> block;
  for (const auto start = std::chrono::steady_clock::now(); seconds_since(start) < patience;) {
    if (pollfd readable{failures_.read.get(), POLLIN, 0}; poll(&readable, 1, 200) <= 0) continue;
    const ssize_t count = read(failures_.read.get(), block.data(), block.size());
    if (count <= 0) break;
    text.write(block.data(), count);
  }
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

}  // namespace rebatch
