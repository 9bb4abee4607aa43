#pragma once

#include "launcher/report/advice.h"
#include "launcher/report/fault_log.h"
#include "launcher/report/series.h"

namespace rebatch {

// All of a run's events, boiled down to what a report shows. Its clock counts seconds of running: it starts
// with the first launch, and stands still between launches.
struct Timeline {
  struct Note {
    double time;
    std::string text;
  };
  struct Memory {
    Series held;
    Series limit;
  };

  void take(const event::Record& record);

  double now = 0;
  double seconds_between_launches = 0;
  std::vector<double> relaunches;

  Series steps;
  Series loss;
  Series valid_loss;
  Series throughput;  // examples a second; steps, for a script
  bool counts_examples = false;
  Series micro_batch;
  Series recomputed;  // percent of the passes; from the first step that has any
  Memory rank_memory;
  Memory host_memory;

  FaultLog faults;
  std::deque<Note> notes;  // the newest few
  std::string setup;
  Sizes first_sizes;
  Need need;

 private:
  struct Printed {
    double time;
    std::int64_t step;
  };

  void advance_clock(const event::Record& record);
  void take_step(const event::Step& step);
  void take_usage(const event::Usage& usage);
  void take_attempt(const event::Attempt& attempt);
  void take_note(std::string_view text);
  void note_standstill();
  void forget_peaks();

  std::optional<double> unix_time_;
  std::optional<Printed> printed_;
  std::optional<double> printed_loss_;
  bool usage_spans_resize_ = false;
};

}  // namespace rebatch
