#include "launcher/cause/classifier/classifier.h"

#include "launcher/cause/classifier/advice.h"

namespace rebatch {

void LogClassifier::feed(std::string_view bytes) {
  splitter_.feed(bytes, [this](std::string_view raw, std::int64_t number) { read_line(raw, number); });
}

Finding LogClassifier::finish(std::optional<int> exit_status) {
  feed("\n");
  Finding finding = evidence_.weigh(exit_status);
  if (finding.advice.empty()) finding.advice = general_advice(finding);
  return finding;
}

void LogClassifier::read_line(std::string_view raw, std::int64_t number) {
  const std::string_view line = without_control_codes(raw, scratch_);
  if (traceback_.is_quoted_source(line)) return;
  evidence_.add(rules_->match(line, traceback_.last_frame()), line, number);
}

}  // namespace rebatch
