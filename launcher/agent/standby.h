// A warm interpreter that outlives a rank's Python worker, and forks the next one. python/ is the other side.
//
// The agent asks with one packet: the number of arguments, the arguments, and NAME=VALUE for each variable,
// separated by NUL; the worker's output and error pipes are attached. It hears packets of a word and a
// number:
//   standby SESSION   the processes of this session wait for requests
//   worker PID        this child of the agent runs the request
//   stale 0           the request needs a fresh interpreter
//   limit COUNT       end the standby, and let none import more than the script's first COUNT libraries
#pragma once

#include "launcher/agent/python_command.h"
#include "launcher/system/process.h"

namespace rebatch::warm {

class Standby {
 public:
  // Like spawn(), but forks the worker if it can. A warm worker has the options of the first.
  pid_t start(const Command& command, SpawnOptions options);

  // Call listen() when this can be read.
  int descriptor() const { return socket_.get(); }
  void listen();

  // Of its processes; 0 if there are none.
  pid_t session() const { return session_; }

 private:
  bool serves(const Command& command, const PythonCommand& python) const;
  std::optional<pid_t> fork_worker(const Command& command, const PythonCommand& python,
                                   const SpawnOptions& options);
  pid_t start_afresh(Command command, SpawnOptions options);
  void dismiss();

  Fd archive_;
  Fd socket_;
  Command first_;
  pid_t session_ = 0;
  std::optional<pid_t> answer_;  // 0 for a refusal
  int most_libraries_ = 1000;
};

}  // namespace rebatch::warm
