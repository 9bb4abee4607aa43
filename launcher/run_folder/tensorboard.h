// A run's events as TensorBoard reads them. Each launch has a file of its own, since a reader cannot get
// past a record that a crash tore. The files are only a view: a failure to write them is no error.
#pragma once

#include "launcher/run_folder/history.h"
#include "launcher/run_folder/tfevents.h"

namespace rebatch {

// Turns events into records.
class ScalarEncoder {
 public:
  // Steps that lie closer together than `spacing` are left out, except `final_step`.
  explicit ScalarEncoder(std::int64_t spacing = 1, std::int64_t final_step = 0)
      : spacing_(spacing), final_step_(final_step) {}

  std::string records_for(const event::Record& record);

 private:
  using Figures = std::initializer_list<std::pair<std::string_view, event::Number>>;

  std::string at_step(double time, std::int64_t step, Figures figures);

  std::int64_t spacing_;
  std::int64_t final_step_;
  std::optional<std::int64_t> written_;  // the last step
  MemoryUse host_memory_;
};

class TensorBoardLog {
 public:
  explicit TensorBoardLog(fs::path folder) : folder_(std::move(folder)) {}

  // `history` is as it was before the event.
  void take(const event::Record& record, const History& history);

 private:
  void open_for(std::int64_t launch, double time);
  void write(const std::string& records);

  fs::path folder_;
  Fd file_;
  ScalarEncoder encoder_;
};

// Writes one file of all the events so far, if the last launch has none.
void catch_up_tensorboard(const fs::path& folder, const History& history);

}  // namespace rebatch
