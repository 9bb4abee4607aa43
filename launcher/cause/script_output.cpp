#include "launcher/cause/script_output.h"

#include <re2/re2.h>

#include <array>
#include <string>

namespace rebatch {
namespace {

enum class Match { kFirst, kLast };

std::optional<std::int64_t> number_in(re2::StringPiece text, const RE2& pattern, Match which) {
  std::optional<std::int64_t> found;
  for (std::int64_t number = 0; RE2::FindAndConsume(&text, pattern, &number);) {
    found = number;
    if (which == Match::kFirst) break;
  }
  return found;
}

Position position_in(std::string_view output, Match which) {
  static const RE2 kEpoch(R"((?i)\bepoch["']?[ =:#\[]*(\d{1,15}))", RE2::Latin1);
  static const RE2 kStep(R"((?i)\b(?:global_)?(?:step|iter|iteration)["']?[ =:#\[]*(\d{1,15}))", RE2::Latin1);
  static const RE2 kBar(R"(\| *(\d{1,15})/\d+ \[)", RE2::Latin1);
  const auto step = number_in(output, kStep, which);
  return {number_in(output, kEpoch, which), step ? step : number_in(output, kBar, which)};
}

PrintedProgress progress_in(std::string_view line) {
  static const RE2 kTotal(R"((?i)(?:(?:step|iter|iteration)[ =:#\[]*|\| *)(\d{1,15}) ?(?:/|of) ?(\d{1,15}))",
                          RE2::Latin1);
  static const RE2 kLoss(R"((?i)\b((?:val|valid|validation|eval|test)[ /])?(?:train_)?loss["']?[ =:]+)"
                         R"((-?\d+(?:\.\d+)?(?:e[-+]?\d+)?))",
                         RE2::Latin1);
  PrintedProgress progress{position_in(line, Match::kLast)};
  if (std::int64_t step = 0, total = 0; !progress.position.epoch &&
                                        RE2::PartialMatch(line, kTotal, &step, &total) &&
                                        progress.position.step == step && step <= total) {
    progress.last_step = total;
  }
  std::string of_validation;
  if (double loss = 0; RE2::PartialMatch(line, kLoss, &of_validation, &loss) && of_validation.empty())
    progress.loss = loss;
  return progress;
}

struct ActivitySign {
  ActivitySign(Activity shown, const char* text) : activity(shown), pattern(text, RE2::Latin1) {}

  Activity activity;
  RE2 pattern;
};

}  // namespace

Position last_position(std::string_view output) { return position_in(output, Match::kLast); }

Position first_position(std::string_view output) { return position_in(output, Match::kFirst); }

PrintedProgress last_progress(std::string_view output) {
  constexpr int kLines = 100;
  PrintedProgress newest;
  for (int count = 0; count < kLines && !output.empty() && !(newest.position.step && newest.loss); ++count) {
    const std::size_t start = output.find_last_of("\r\n") + 1;
    const PrintedProgress line = progress_in(output.substr(start));
    output = output.substr(0, start == 0 ? 0 : start - 1);
    if (!newest.position.step) {
      newest.position.step = line.position.step;
      newest.last_step = line.last_step;
    }
    if (!newest.position.epoch) newest.position.epoch = line.position.epoch;
    if (!newest.loss) newest.loss = line.loss;
  }
  return newest;
}

std::string_view last_traceback(std::string_view output) {
  return output.substr(std::min(output.rfind("Traceback (most recent call last)"), output.size()));
}

Activity activity_in_traceback(std::string_view output) {
  static const RE2 kFrame(R"(File "[^"\n]*", line \d+, in (\S+))", RE2::Latin1);
  static const RE2 kStepFunction(R"(_*(train(ing)?_step|backward))");
  static const RE2 kDataOrModel(R"(forward|_call_impl|__getitem__|__next__)");
  static const std::array<ActivitySign, 4> kSigns{
      {{Activity::kSaving, R"(_*(save(_\w+)?|dump_checkpoint|(full_|get_)?state_dict))"},
       {Activity::kLoading,
        R"(_*(load|(load|restore|resume)_\w*(checkpoint|ckpt|state|snapshot|optimizer)\w*|restore|resume))"},
       {Activity::kValidating,
        R"(_*(run_|do_)?(eval|evaluate|evaluation|val|valid|validate|validation|test|predict|prediction|)"
        R"(sample|sampling|generate|infer|inference)(_\w+)?)"},
       {Activity::kStarting, R"(_apply|__init__|from_pretrained|(build|create|make|init)_\w*model|setup)"}}};

  re2::StringPiece rest(last_traceback(output));
  Activity innermost = Activity::kUnknown;
  bool handles_examples = false;
  for (std::string function; RE2::FindAndConsume(&rest, kFrame, &function);) {
    // A training step may well call something named sample() or load().
    if (RE2::FullMatch(function, kStepFunction)) return Activity::kTraining;
    handles_examples = handles_examples || RE2::FullMatch(function, kDataOrModel);
    for (const ActivitySign& sign : kSigns) {
      const bool outranked = sign.activity == Activity::kStarting && innermost != Activity::kUnknown;
      if (!handles_examples && !outranked && RE2::FullMatch(function, sign.pattern))
        innermost = sign.activity;
    }
  }
  if (innermost == Activity::kValidating || !handles_examples) return innermost;
  return Activity::kUnknown;
}

Activity activity_in_last_line(std::string_view output) {
  static const RE2 kResult(R"((?i)loss|accuracy|\bdone\b|finished|100%)", RE2::Latin1);
  static const std::array<ActivitySign, 3> kSigns{
      {{Activity::kSaving, R"((?i)\bsaving\b|writing (a |the )?checkpoint)"},
       {Activity::kLoading, R"((?i)\b(loading|restoring)\b.*(checkpoint|ckpt|state|weights|\.pt))"},
       {Activity::kValidating,
        R"((?i)\b(validat(ing|ion)|evaluat(ing|ion)|sampling|generating|sanity check))"}}};
  output = output.substr(0, output.find_last_not_of("\r\n ") + 1);
  const std::string_view line = output.substr(output.find_last_of("\r\n") + 1);
  for (const ActivitySign& sign : kSigns) {
    if (RE2::PartialMatch(line, sign.pattern) && !RE2::PartialMatch(line, kResult)) return sign.activity;
  }
  return Activity::kUnknown;
}

std::optional<Bytes> reserved_but_unused(std::string_view output) {
  static const RE2 kUnused(R"(([\d.]+) ([KMG]iB) is reserved by PyTorch but unallocated)", RE2::Latin1);
  std::string number;
  std::string unit;
  std::optional<Bytes> unused;
  for (re2::StringPiece rest(output); RE2::FindAndConsume(&rest, kUnused, &number, &unit);) {
    unused = parse_size(number + unit);
  }
  return unused;
}

}  // namespace rebatch
