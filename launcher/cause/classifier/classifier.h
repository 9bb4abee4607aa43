#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/cause/classifier/evidence.h"
#include "launcher/cause/classifier/finding.h"
#include "launcher/cause/classifier/lines.h"
#include "launcher/cause/classifier/rules.h"

namespace rebatch {

// Reads one log, in constant memory. How the bytes are divided between calls of feed() makes no difference.
class LogClassifier {
 public:
  LogClassifier() : LogClassifier(RuleSet::standard()) {}

  // `rules` must outlive the classifier.
  explicit LogClassifier(const RuleSet& rules) : rules_(&rules) {}

  void feed(std::string_view bytes);

  // `exit_status` is as a shell shows it: 137 for SIGKILL.
  Finding finish(std::optional<int> exit_status);

 private:
  void read_line(std::string_view raw, std::int64_t number);

  const RuleSet* rules_;
  LineSplitter splitter_;
  TracebackReader traceback_;
  Evidence evidence_;
  std::string scratch_;
};

}  // namespace rebatch
