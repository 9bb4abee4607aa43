#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rebatch::plugin {

// Leaves out empty pieces.
std::vector<std::string> split(std::string_view text, char separator = ',');

bool contains(const std::vector<std::string>& words, std::string_view word);

// Text from a job, made fit for root's log: short, on one line, and free of control characters.
std::string printable(std::string_view text);

// Whether a line of the script, outside comments, has `rebatch run`.
bool calls_launcher(std::string_view script);

}  // namespace rebatch::plugin
