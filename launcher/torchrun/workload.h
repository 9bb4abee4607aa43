#pragma once

#include "launcher/script/script_workload.h"
#include "launcher/torchrun/options.h"

namespace rebatch::torchrun {

// A script with torchrun's variables, logs and signals.
class TorchrunWorkload : public ScriptWorkload {
 public:
  // `options` must outlive this. `logs` is the first node's folder; empty if there are to be no files.
  TorchrunWorkload(const Options& options, fs::path logs);

  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const Seat& seat,
                              const History& history) override;
  std::optional<SignalRules> signal_rules() const override { return SignalRules{torchrun_.signals}; }
  Decision decide(const Situation& situation) override;

 private:
  void hand_on_error_file(const Situation& situation) const;
  void route_output(agent::Start& start, const Seat& seat, const fs::path& folder) const;

  const Options& torchrun_;
  fs::path logs_;
  std::vector<std::string> error_files_;  // of this attempt, by rank
};

}  // namespace rebatch::torchrun
