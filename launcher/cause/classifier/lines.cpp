#include "launcher/cause/classifier/lines.h"

#include <re2/re2.h>

#include <algorithm>

namespace rebatch {
namespace {

constexpr bool is_control(char byte) { return static_cast<unsigned char>(byte) < ' ' || byte == '\x7f'; }

// Text copied from a web page has these.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

// The length of the "ESC [ parameters letter" at the start of `text`, or 1 for any other control code.
std::size_t control_code_length(std::string_view text) {
  if (!text.starts_with("\x1b[")) return 1;
  const std::size_t letter = text.find_first_not_of("0123456789;:?", 2);
  return letter == std::string_view::npos ? text.size() : letter + 1;
}

}  // namespace

void LineSplitter::feed(std::string_view bytes, const Reader& read) {
  for (std::size_t lf = 0; lf != std::string_view::npos;) {
    lf = bytes.find('\n');
    std::string_view line = bytes.substr(0, lf);
    for (std::size_t cr = 0; (cr = line.find('\r')) != std::string_view::npos; line.remove_prefix(cr + 1)) {
      end_line(line.substr(0, cr), read);
    }
    if (lf == std::string_view::npos) {
      hold(line, read);
    } else {
      end_line(line, read);
      ++number_;
      bytes.remove_prefix(lf + 1);
    }
  }
}

void LineSplitter::hold(std::string_view bytes, const Reader& read) {
  while (held_.size() + bytes.size() > kLongest) {
    const std::size_t room = kLongest - held_.size();
    held_.append(bytes.substr(0, room));
    bytes.remove_prefix(room);
    read(held_, number_);
    held_.erase(0, kLongest - kOverlap);
  }
  held_.append(bytes);
}

void LineSplitter::end_line(std::string_view last_bytes, const Reader& read) {
  hold(last_bytes, read);
  if (!held_.empty()) read(held_, number_);
  held_.clear();
}

bool TracebackReader::is_quoted_source(std::string_view line) {
  const std::size_t frame = line.find("  File \"");
  if (frame != std::string_view::npos) {
    last_frame_ = line;
    frame_column_ = frame;
    return false;
  }
  if (frame_column_ < line.size() && line.substr(frame_column_).starts_with("    ")) return true;
  frame_column_ = std::string_view::npos;
  return false;
}

std::string_view without_control_codes(std::string_view line, std::string& scratch) {
  const auto may_need_work = [](char byte) { return is_control(byte) || byte == kNoBreakSpace[0]; };
  if (std::none_of(line.begin(), line.end(), may_need_work)) return line;
  scratch.clear();
  for (std::size_t at = 0; at < line.size();) {
    if (is_control(line[at])) {
      if (line[at] == '\t') scratch += ' ';
      at += control_code_length(line.substr(at));
    } else if (line[at] == kNoBreakSpace[0] && line.substr(at).starts_with(kNoBreakSpace)) {
      scratch += ' ';
      at += kNoBreakSpace.size();
    } else {
      scratch += line[at++];
    }
  }
  return scratch;
}

std::string excerpt(std::string_view line, std::size_t focus) {
  constexpr std::size_t kLongest = 640;
  constexpr std::size_t kLead = 120;
  if (line.size() > kLongest && focus > kLead) line.remove_prefix(focus - kLead);

  // Keeps each well-formed character beyond ASCII, except the byte-order mark.
  static const RE2 kBeyondAscii(
      R"(\xEF\xBB\xBF|((?:[\xC2-\xDF]|\xE0[\xA0-\xBF]|\xED[\x80-\x9F]|[\xE1-\xEC\xEE\xEF][\x80-\xBF]|)"
      R"((?:\xF0[\x90-\xBF]|[\xF1-\xF3][\x80-\xBF]|\xF4[\x80-\x8F])[\x80-\xBF])[\x80-\xBF])|[\x80-\xFF])",
      RE2::Latin1);
  std::string text(line.substr(0, kLongest));
  RE2::GlobalReplace(&text, kBeyondAscii, R"(\1)");
  text.erase(text.find_last_not_of(' ') + 1);
  text.erase(0, text.find_first_not_of(' '));
  return text;
}

}  // namespace rebatch
