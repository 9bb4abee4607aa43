#pragma once

#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "launcher/run_folder/events.h"

namespace rebatch {

// A death or a redone step. It costs the time from the last step before it until the run is there again.
struct Fault {
  std::int64_t number;  // from 1
  double time;
  std::int64_t attempt;
  std::int64_t step;  // the last one before it; 0 if none is known
  std::string cause;
  std::string text;
  std::string output;  // the rank's last words
  double lost_from;
  double lost_until;

  double seconds_lost() const { return lost_until - lost_from; }
};

// Finds a run's faults in its events, and what each cost. Times are those of the Timeline.
class FaultLog {
 public:
  void take(const event::Record& record, double now);
  // The quick way to take a step.
  void reach(std::int64_t epoch, std::int64_t step, double now);

  // The newest few hundred.
  const std::deque<Fault>& faults() const { return faults_; }
  std::int64_t count() const { return faults_.empty() ? 0 : faults_.back().number; }
  double seconds_lost() const;
  // Of a script that prints no steps, the work that it did again cannot be counted.
  bool counts_redone_work() const { return place_.has_value(); }

 private:
  using Place = std::pair<std::int64_t, std::int64_t>;  // epoch and step

  void add(std::string_view cause, std::string_view text, std::string_view output, double now);
  void begin_attempt(double now);

  std::deque<Fault> faults_;
  double lost_to_forgotten_ = 0;

  std::int64_t attempt_ = -1;
  bool attempt_lives_ = false;
  double attempt_began_ = 0;
  std::optional<Place> place_;
  double place_reached_ = 0;
  // While the newest fault is not made good: the place that the run must get back to.
  std::optional<Place> goal_;
  // Until a script has printed a step: when the attempt of each fault began.
  std::deque<double> beginnings_;
};

}  // namespace rebatch
