#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cause/classifier/finding.h"
#include "launcher/cause/classifier/rules.h"

namespace rebatch {

// Keeps the few lines of a log that may explain its end, and decides between them: the weightiest wins, and
// of equals the first. A line stops counting once the program has visibly outlived it.
class Evidence {
 public:
  // Call it for every line, in order; `rule` is null if none matched.
  void add(const Rule* rule, std::string_view line, std::int64_t number);

  Finding weigh(std::optional<int> exit_status) const;

 private:
  struct Position {
    std::int64_t progress_lines = 0;
    std::int64_t plain_lines = 0;
  };

  // The first line of one weight and cause.
  struct Clue {
    const Rule* rule;
    std::string line;
    std::int64_t number;
    std::optional<Bytes> requested;
    bool survivable;
    Position last_seen;
  };

  void add_clue(const Rule& rule, std::string_view line, std::int64_t number);
  bool work_went_on(const Clue& clue) const;
  bool long_ago(const Clue& clue) const;
  Finding finding_from(const Clue& clue) const;

  std::vector<Clue> clues_;  // in the order of the log
  Position now_;
  bool in_sequel_ = false;  // the next exception follows from what came before
};

}  // namespace rebatch
