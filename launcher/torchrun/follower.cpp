#include "launcher/torchrun/follower.h"

#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "common/clock.h"
#include "common/error.h"
#include "launcher/agent/agent.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/system/console.h"
#include "launcher/system/process_tree.h"

namespace rebatch::torchrun {
namespace {

// Seconds that the first node may take to say how things go on, once it has dismissed the agents.
constexpr double kWaitForNews = 30;

// Signals go to the coordinator by way of an agent, so that every node stops alike.
void lend_agents(const Invitation& invitation, Slice ranks) {
  sigset_t watched = agent::watched_signals();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &watched, &before);
  for (std::vector<pid_t> agents = fork_agents(invitation, ranks, SIGHUP); !agents.empty();) {
    const int signal = sigwaitinfo(&watched, nullptr);
    if (signal > 0 && signal != SIGCHLD) kill(agents.front(), signal);
    for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) > 0;) std::erase(agents, ended);
  }
  end_descendants();
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

// Why it cannot be taken up; a call that crashed leaves one behind.
std::optional<std::string> fault_of(const Invitation& invitation) {
  try {
    agent::dial(invitation.host, std::to_string(invitation.port));
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

int follow(const Options& options, const MeetingFile& meeting_file) {
  adopt_orphans();
  for (const int warning : {SIGUSR1, SIGUSR2}) std::signal(warning, SIG_IGN);
  std::optional<Notice> joined;
  std::string trouble =
      fmt::format("it left no word in {}; all nodes must share that folder (XDG_CACHE_HOME)",
                  meeting_file.file().parent_path().string());
  auto since = std::chrono::steady_clock::now();
  while (seconds_since(since) < (joined ? kWaitForNews : options.meeting.patience)) {
    const auto notice = meeting_file.read();
    if (notice && joined && notice->launch == joined->launch && notice->status >= 0) return notice->status;
    const bool invited = notice && notice->status < 0 &&
                         (!joined || (notice->launch == joined->launch &&
                                      notice->invitation.secret != joined->invitation.secret));
    const auto fault = invited ? fault_of(notice->invitation) : std::nullopt;
    if (!invited || fault) {
      trouble = fault.value_or(trouble);
      std::this_thread::sleep_for(std::chrono::milliseconds(fault ? 500 : 50));
      continue;
    }
    if (notice->terms != meeting_file.terms()) {
      throw UserError("node {} was given `{}`, and the first node `{}`; nodes that differ are not supported",
                      options.meeting.node, meeting_file.terms(), notice->terms);
    }
    lend_agents(notice->invitation, {options.meeting.node * options.ranks_per_node, options.ranks_per_node});
    joined = notice;
    trouble = "it has gone";
    since = std::chrono::steady_clock::now();
  }
  Console().say(fmt::format("node {} waited in vain for the first node: {}", options.meeting.node, trouble));
  return kFailedStatus;
}

}  // namespace rebatch::torchrun
