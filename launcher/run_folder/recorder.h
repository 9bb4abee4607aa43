#pragma once

#include "launcher/run_folder/journal.h"
#include "launcher/system/console.h"

namespace rebatch {

// Turns what workers report of their progress into events and lines.
class Recorder {
 public:
  Recorder(Journal& journal, Console& console) : journal_(journal), console_(console) {}

  void record(std::int64_t rank, const Json& message);

  double step_seconds() const { return step_seconds_; }
  double checkpoint_seconds() const { return checkpoint_seconds_; }

 private:
  void ready(const protocol::Ready& ready);
  void resized(const protocol::Resized& resized);
  void saved(std::int64_t rank, const protocol::Saved& saved);

  Journal& journal_;
  Console& console_;
  double step_seconds_ = 0;
  double checkpoint_seconds_ = 0;
};

}  // namespace rebatch
