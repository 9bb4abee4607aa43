#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rebatch {

// How files are cut into examples, in samples.
struct Segmenting {
  std::int64_t length;
  std::int64_t stride;
  bool pad;  // keep a last segment that runs past the end, and with it files that are too short

  std::int64_t count(std::int64_t file_length) const;
};

struct Segment {
  std::int64_t file;
  std::int64_t start;
};

// Numbers the segments of all files in order. Memory grows with the files, and finding a segment takes
// constant time on average, however many there are of either.
class SegmentTable {
 public:
  SegmentTable(std::span<const std::int64_t> file_lengths, const Segmenting& segmenting);

  std::int64_t size() const { return ends_.back(); }
  Segment find(std::int64_t index) const;

 private:
  std::int64_t stride_;
  std::vector<std::int64_t> ends_{0};  // file f has the segments from ends_[f] up to ends_[f + 1]
  // Segments fall into equal buckets, about one for each file; a search starts at its bucket's first file.
  std::int64_t bucket_size_;
  std::vector<std::int64_t> first_file_;
};

}  // namespace rebatch
