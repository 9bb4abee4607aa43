#pragma once

#include "launcher/cause/script_output.h"
#include "launcher/workload/workload.h"

namespace rebatch {

// Adds up what an attempt's workers hold on each node and how far a script says it is, for `usage` events.
class UsageMeter {
 public:
  UsageMeter(const Job& job, std::int64_t world) : job_(job), by_rank_(world), by_node_(world) {}

  // Whether resources.host_memory is left to the launcher there, for want of a cgroup.
  bool enforces_limit(const RankPlace& place) const;
  void add_rank(const RankPlace& place);

  // Returns what the workers on that rank's node hold now.
  Bytes take_memory(const RankPlace& place, Bytes held);
  // Rank 0's, if it is a script.
  void take_gpus(const agent::GpuSurvey& survey);
  void take_output(std::string_view output);

  // The least limit on a node's memory, and the most that a node's workers were seen to hold.
  std::optional<Bytes> host_limit() const { return host_limit_; }
  Bytes host_peak() const { return host_peak_; }
  std::optional<std::int64_t> printed_step() const { return printed_.position.step; }

  // `now` is the attempt's age. A young attempt gets events more often, so that a short one has a curve too.
  bool is_due(double now) const { return now >= next_event_; }
  // Nothing until memory has been measured.
  std::optional<event::Usage> next_event(double now);

 private:
  const Job& job_;
  std::vector<Bytes> by_rank_;
  std::vector<Bytes> by_node_;
  std::optional<Bytes> host_limit_;
  Bytes host_peak_ = 0;
  Bytes recent_peak_ = 0;  // since the last event, or else the one that it had
  bool peak_was_recorded_ = false;
  MemoryUse gpu_;

  PrintedProgress printed_;
  std::optional<std::int64_t> first_step_;
  bool count_went_back_ = false;
  double next_event_ = 0;
};

}  // namespace rebatch
