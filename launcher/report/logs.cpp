#include "launcher/report/logs.h"

#include <unistd.h>

#include <fstream>
#include <thread>

#include "common/cause.h"
#include "common/error.h"
#include "launcher/run_folder/logs.h"
#include "launcher/system/console.h"

namespace rebatch {
namespace {

// Prints a file as it grows.
class LogTail {
 public:
  explicit LogTail(fs::path path) : path_(std::move(path)) {}

  // Holds back a line that is not yet whole, which may end within a character or an escape sequence.
  void print_new(bool is_complete) {
    std::ifstream file(path_, std::ios::binary);
    std::string block(64 * kKiB, '\0');
    while (file.seekg(offset_) && file.read(block.data(), std::ssize(block)).gcount() > 0) {
      std::string_view text(block.data(), file.gcount());
      const std::size_t whole = text.find_last_of("\r\n") + 1;
      const bool is_last = text.size() < block.size();
      if (is_last ? !is_complete : whole > 0) text = text.substr(0, whole);
      if (!write_all(STDOUT_FILENO, printable(text, /*keep_returns=*/true)))
        throw_errno("cannot print the log");
      offset_ += std::ssize(text);
    }
  }

  bool has_printed() const { return offset_ > 0; }

 private:
  fs::path path_;
  std::int64_t offset_ = 0;
};

LogTail open_log_of(const RunStatus& status, LogChoice choice) {
  const fs::path path = rank_log(status.folder, choice.attempt, choice.rank);
  const AttemptRecord& attempt = status.history.attempts[choice.attempt];
  Console console;
  console.say(fmt::format("attempt {}, rank {}: {}", choice.attempt, choice.rank, one_line(path.string())));
  if (!attempt.text.empty()) console.say(fmt::format("{}: {}", attempt.cause, attempt.text));
  return LogTail(path);
}

void follow_logs(StatusReader& reader, const LogRequest& request) {
  std::optional<LogChoice> choice;
  std::optional<LogTail> tail;
  for (;;) {
    SlurmQueue queue;
    const RunStatus status = reader.read(queue);
    const std::vector<AttemptRecord>& attempts = status.history.attempts;
    if (!tail && !attempts.empty()) tail = open_log_of(status, *(choice = choose_log(attempts, request)));
    while (tail && !request.attempt && choice->attempt + 1 < std::ssize(attempts)) {
      tail->print_new(true);
      tail = open_log_of(status, *(choice = LogChoice{choice->attempt + 1, choice->rank}));
    }
    const bool is_over = !status.is_live() || (tail && request.attempt && attempts.at(choice->attempt).ended);
    if (tail) tail->print_new(is_over);
    if (is_over) return;
    // Of a run that no launcher holds, each look is a question to Slurm's controller.
    std::this_thread::sleep_for(std::chrono::milliseconds(status.state == "running" ? 200 : 10'000));
  }
}

}  // namespace

LogChoice choose_log(const std::vector<AttemptRecord>& attempts, const LogRequest& request) {
  const auto faulty = std::find_if(attempts.rbegin(), attempts.rend(), [](const AttemptRecord& attempt) {
    return !attempt.text.empty() && attempt.cause != cause_name(Cause::kPreempted);
  });
  const std::int64_t newest = std::ssize(attempts) - 1;
  const std::int64_t number = request.attempt.value_or(
      request.follow || faulty == attempts.rend() ? newest : newest - (faulty - attempts.rbegin()));
  if (number > newest) throw UserError("there is no attempt {}; the run has 0 to {}", number, newest);
  const AttemptRecord& attempt = attempts[number];
  const std::int64_t rank = request.rank.value_or(attempt.rank.value_or(0));
  if (rank >= attempt.world_size)
    throw UserError("there is no rank {}; attempt {} has 0 to {}", rank, number, attempt.world_size - 1);
  return {number, rank};
}

void show_logs(const LogRequest& request) {
  StatusReader reader(request.folder);
  if (request.follow) return follow_logs(reader, request);
  SlurmQueue queue;
  const RunStatus status = reader.read(queue);
  const bool has_begun = !status.history.attempts.empty();
  const fs::path job_output = request.folder / fmt::format("slurm-{}.out", status.slurm_job);
  if (!has_begun)
    Console().say(one_line("no rank has started; the job's own output: " + job_output.string()));
  LogTail tail =
      has_begun ? open_log_of(status, choose_log(status.history.attempts, request)) : LogTail(job_output);
  tail.print_new(true);
  if (!tail.has_printed()) Console().say("it has printed nothing");
}

}  // namespace rebatch
