#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/cause.h"

namespace rebatch {

inline constexpr const char* kRulesVariable = "REBATCH_RULES";

// How much a line says about the death, from least to most. docs/explain.md describes each.
enum class Weight {
  kIgnore,
  kProgress,
  kSequel,
  kEcho,
  kPeer,
  kHint,
  kException,
  kSuspect,
  kStop,
  kFatal,
  kDecisive
};

struct Rule {
  std::string pattern;
  std::string frame;  // if set, the innermost frame of the latest Python traceback must match it too
  Weight weight = Weight::kFatal;
  Cause cause = Cause::kProgramError;
  bool doubtful = false;
  bool survivable = false;  // a warning: it counts only if the work does not go on
  std::string advice;

  // Where the match starts in a line that has one. Slow: it compiles the pattern.
  std::size_t position_in(std::string_view line) const;
};

// All rules as one automaton, so that a line is read once however many there are. Safe to share between
// threads.
class RuleSet {
 public:
  // The rules of `files`, then the built-in ones. Throws UserError with the file and line of a mistake.
  explicit RuleSet(const std::vector<std::filesystem::path>& files);
  ~RuleSet();

  // The file that $REBATCH_RULES names, or else /etc/rebatch/rules.toml if there is one.
  static std::vector<std::filesystem::path> site_files();

  // The site's rules and the built-in ones, compiled on first use. Call it early to hear of a mistake early.
  static const RuleSet& standard();

  // The first rule that matches, or null.
  const Rule* match(std::string_view line, std::string_view frame) const;

 private:
  struct Automaton;

  void add_rules(std::string_view toml_text, const std::string& source);

  std::vector<Rule> rules_;
  std::unique_ptr<Automaton> automaton_;
};

}  // namespace rebatch
