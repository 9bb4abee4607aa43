#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace rebatch {

// Cuts a stream at every LF and CR, so each redraw of a progress bar is a line. Empty lines are left out.
// A longer line than kLongest comes in overlapping pieces, so that any message is whole in one of them.
class LineSplitter {
 public:
  static constexpr std::size_t kLongest = 16384;
  static constexpr std::size_t kOverlap = 1024;

  // `number` counts LFs, as editors do.
  using Reader = std::function<void(std::string_view line, std::int64_t number)>;

  void feed(std::string_view bytes, const Reader& read);

 private:
  void hold(std::string_view bytes, const Reader& read);
  void end_line(std::string_view last_bytes, const Reader& read);

  std::string held_;
  std::int64_t number_ = 1;
};

// Follows Python's tracebacks, whatever prefix their lines have.
class TracebackReader {
 public:
  // Call it for every line, in order. Returns true for the source code that is quoted under a frame.
  bool is_quoted_source(std::string_view line);

  std::string_view last_frame() const { return last_frame_; }

 private:
  std::string last_frame_;
  std::size_t frame_column_ = std::string_view::npos;
};

// Drops colour codes and control characters, and makes spaces plain. The result points into `line` or
// `scratch`.
std::string_view without_control_codes(std::string_view line, std::string& scratch);

// Trimmed valid UTF-8 of a length fit to show, which includes the text at `focus`.
std::string excerpt(std::string_view line, std::size_t focus);

}  // namespace rebatch
