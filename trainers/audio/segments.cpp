#include "trainers/audio/segments.h"

namespace rebatch {

std::int64_t Segmenting::count(std::int64_t file_length) const {
  if (file_length < length) return pad ? 1 : 0;
  return (file_length - length + (pad ? stride - 1 : 0)) / stride + 1;
}

SegmentTable::SegmentTable(std::span<const std::int64_t> file_lengths, const Segmenting& segmenting)
    : stride_(segmenting.stride) {
  for (const std::int64_t length : file_lengths) ends_.push_back(ends_.back() + segmenting.count(length));
  bucket_size_ = size() / std::ssize(ends_) + 1;
  for (std::int64_t file = 0; file < std::ssize(file_lengths); ++file) {
    while (std::ssize(first_file_) * bucket_size_ < ends_[file + 1]) first_file_.push_back(file);
  }
}

Segment SegmentTable::find(std::int64_t index) const {
  std::int64_t file = first_file_[index / bucket_size_];
  while (ends_[file + 1] <= index) ++file;
  return {file, (index - ends_[file]) * stride_};
}

}  // namespace rebatch
