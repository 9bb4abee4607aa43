// Figures and other people's words, made fit to show.
#pragma once

#include <string>
#include <string_view>

namespace rebatch {

// "3 h 20 min".
std::string format_duration(double seconds);

// Valid UTF-8 that cannot steer a terminal: no escape sequence, and no control character but tab and line
// feed. A carriage return is kept only on request, as progress bars need it.
std::string printable(std::string_view text, bool keep_returns = false);
// The same, with spaces for tabs and line feeds.
std::string one_line(std::string_view text);
// The same as printable(), for an element or a quoted attribute of HTML.
std::string html_text(std::string_view text);

}  // namespace rebatch
