#pragma once

#include "launcher/torchrun/options.h"
#include "launcher/workload/script_workload.h"

namespace rebatch::torchrun {

// A script with torchrun's variables, logs and signals.
class TorchrunWorkload : public ScriptWorkload {
 public:
  // `options` must outlive this. `logs` is the first node's folder; empty if there are to be no files.
  TorchrunWorkload(const Options& options, fs::path logs);

  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const RankPlace& place,
                              const History& history) override;
  // torchrun runs its script whenever it is called.
  bool is_finished(const History& history) const override;
  StopRules stop_rules() const override;
  void describe(FailedAttempt& attempt, const AttemptEvidence& evidence,
                const History& history) const override;
  std::vector<std::string> carry_out(const FailedAttempt& attempt, const AttemptEvidence& evidence) override;

 private:
  void hand_on_error_file(const Death& death, const AttemptEvidence& evidence) const;
  void route_output(agent::Start& start, const RankPlace& place, const fs::path& folder) const;

  const Options& torchrun_;
  fs::path logs_;
  std::vector<std::string> error_files_;  // of this attempt, by rank
};

}  // namespace rebatch::torchrun
