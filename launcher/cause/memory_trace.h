#pragma once

#include <optional>
#include <vector>

#include "common/size.h"

namespace rebatch {

struct Growth {
  Bytes from;
  Bytes to;
  double per_second;
  std::optional<double> per_step;
};

// Memory over a worker's life, in constant space.
class MemoryTrace {
 public:
  struct Sample {
    double seconds;
    Bytes held;
    std::optional<std::int64_t> step;
  };

  void add(const Sample& sample);

  // Nothing for memory that is level, jumps, or climbs only while the program starts.
  std::optional<Growth> steady_growth() const;

 private:
  std::vector<Sample> samples_;
  double spacing_ = 0;
};

}  // namespace rebatch
