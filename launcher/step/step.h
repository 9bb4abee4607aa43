#pragma once

#include "common/job/batch_plan.h"
#include "launcher/agent/messages.h"
#include "launcher/step/hub.h"
#include "launcher/step/layout.h"

namespace rebatch {

// One rank's place, known once all agents have called in.
struct RankPlace {
  agent::Hello agent;
  std::int64_t node = 0;
  std::int64_t local_rank = 0;
  std::int64_t local_world = 0;
};

// On this node. They get `death_signal` if this process dies.
std::vector<pid_t> fork_agents(const Invitation& invitation, Slice ranks, int death_signal);

// The agents of all ranks, started together by srun, mpirun or fork. None outlives this object.
class Step {
 public:
  Step(Hub& hub, const Layout& layout, const std::optional<Allocation>& allocation, bool needs_mpi);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  // Returns true for the last of them.
  bool add_agent(agent::Hello hello);
  bool has_all_agents() const { return joined_ == std::ssize(places_); }
  bool has_followers() const { return layout_.followers.has_value(); }
  // Throws UserError once followers have been too long in coming.
  void check_followers() const;
  const std::vector<RankPlace>& places() const { return places_; }

  // The status of srun, mpirun or a forked agent, once one has ended.
  std::optional<int> poll();

  // Passes on what srun or mpirun wrote to standard error, and keeps the end of it as evidence.
  void take_output(const std::string& bytes);
  // What they print about workers that were killed on purpose would bury the cause.
  void mute(bool muted) { muted_ = muted; }
  std::string take_evidence() { return std::exchange(output_, {}); }

  // Ends the agents. Signals that came meanwhile are returned.
  std::vector<Signal> end();

 private:
  void start_through(Command starter, const Invitation& invitation, const char* rank_variable,
                     bool needs_mpi);

  Hub& hub_;
  Layout layout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<RankPlace> places_;
  std::int64_t joined_ = 0;
  std::vector<pid_t> processes_;
  std::optional<int> status_;
  std::string output_;
  bool muted_ = false;
};

}  // namespace rebatch
