#include "launcher/coordinator/step_keeper.h"

#include "common/clock.h"
#include "launcher/agent/node.h"

namespace rebatch {

Step& StepKeeper::step_for(const Layout& layout, bool needs_mpi) {
  if (std::exchange(is_stale_, false)) end();
  if (!step_) step_.emplace(launch_.hub, layout, launch_.allocation, needs_mpi);
  return *step_;
}

void StepKeeper::end() {
  if (!step_) return;
  for (const Signal signal : step_->end()) launch_.take_signal(signal.number);
  step_.reset();
}

bool StepKeeper::complete(AttemptEvidence& evidence, const Layout& layout) {
  const bool broken = evidence.step_status || std::any_of(evidence.ranks.begin(), evidence.ranks.end(),
                                                          [](auto& rank) { return rank.lost; });
  if (broken) {
    step_->mute(true);
    for (const Signal signal : step_->end()) launch_.take_signal(signal.number);
  }
  evidence.step_output = step_->take_evidence();
  if (!broken) return false;
  step_.reset();
  if (launch_.allocation && layout.nodes.size() > 1 && !launch_.interruption) {
    evidence.lost_nodes = lost_nodes(evidence, layout);
    pause(0);
  }
  return true;
}

std::vector<std::string> StepKeeper::lost_nodes(const AttemptEvidence& evidence, const Layout& layout) const {
  // A node on which some agent reported its worker's end is alive.
  std::vector<std::string> suspects;
  for (std::size_t node = 0; node < layout.nodes.size(); ++node) {
    const Slice ranks = layout.ranks_of(node);
    const auto first = evidence.ranks.begin() + ranks.first;
    if (std::none_of(first, first + ranks.count, [](auto& rank) { return rank.exit.has_value(); })) {
      suspects.push_back(layout.nodes[node]);
    }
  }
  std::vector<std::string> lost = launch_.allocation->unresponsive(suspects);
  // The coordinator's own node is not lost, so Slurm is refusing steps for some other reason.
  if (lost.size() == layout.nodes.size()) lost.clear();
  return lost;
}

void StepKeeper::discard_snapshots(const Layout& layout) {
  const agent::Discard discard{launch_.history().spent_snapshot_folders()};
  if (discard.folders.empty()) return;
  for (std::int64_t rank = 0; step_ && rank < layout.world(); ++rank) launch_.hub.send(rank, encode(discard));
  // This node's agents may be gone.
  agent::discard_snapshots(discard);
}

void StepKeeper::pause(double seconds) {
  const auto start = std::chrono::steady_clock::now();
  for (bool quiet = false; !launch_.interruption && (!quiet || seconds_since(start) < seconds);) {
    const Event event = launch_.hub.next(std::chrono::milliseconds(seconds_since(start) < seconds ? 20 : 0));
    quiet = std::holds_alternative<Quiet>(event);
    if (const auto* signal = std::get_if<Signal>(&event)) launch_.take_signal(signal->number);
    if (const auto* output = std::get_if<StepOutput>(&event); output != nullptr && step_)
      step_->take_output(output->bytes);
    if (std::holds_alternative<AgentLost>(event)) is_stale_ = true;
  }
  if (step_ && step_->poll()) is_stale_ = true;
}

}  // namespace rebatch
