// TensorBoard's file format: Event messages of Protocol Buffers, each framed with its length and checksums.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rebatch::tfevents {

struct Scalar {
  std::string_view tag;
  double value;
};

// A file's first record.
std::string header(double time);
// Has readers forget what they hold of this step and later ones.
std::string restart(double time, std::int64_t step);
std::string scalars(double time, std::int64_t step, const std::vector<Scalar>& values);

}  // namespace rebatch::tfevents
