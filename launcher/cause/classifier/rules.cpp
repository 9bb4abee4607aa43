#include "launcher/cause/classifier/rules.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <re2/set.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/environment.h"
#include "common/error.h"
#include "common/files.h"

namespace rebatch {
namespace {

constexpr std::string_view kBuiltInRules =
#include "rules.toml.inc"
    ;

constexpr std::array<std::string_view, 11> kWeightNames{"ignore", "progress", "sequel",    "echo",
                                                        "peer",   "hint",     "exception", "suspect",
                                                        "stop",   "fatal",    "decisive"};

RE2::Options pattern_options() {
  RE2::Options options(RE2::Latin1);  // a log is bytes, and need not be UTF-8
  options.set_log_errors(false);
  options.set_max_mem(24 << 20);
  return options;
}

[[noreturn]] void refuse_rule(const toml::source_region& where, std::string_view problem) {
  throw UserError("{}:{}: {}", *where.path, where.begin.line, problem);
}

template <typename T>
T rule_value(const toml::key& key, const toml::node& node) {
  if (const auto value = node.value_exact<T>()) return *value;
  refuse_rule(key.source(), fmt::format("'{}' must be {}", key.str(),
                                        std::is_same_v<T, bool> ? "true or false" : "a string"));
}

Weight read_weight(const toml::key& key, const toml::node& node) {
  const auto name = rule_value<std::string>(key, node);
  const auto* found = std::find(kWeightNames.begin(), kWeightNames.end(), name);
  if (found != kWeightNames.end()) return static_cast<Weight>(found - kWeightNames.begin());
  refuse_rule(key.source(),
              fmt::format("no weight is called '{}'; use {}", name, fmt::join(kWeightNames, ", ")));
}

Cause read_cause(const toml::key& key, const toml::node& node) {
  const auto name = rule_value<std::string>(key, node);
  if (const auto cause = parse_cause(name)) return *cause;
  std::vector<std::string_view> names;
  for (int cause = 0; cause <= static_cast<int>(Cause::kStepRefused); ++cause) {
    names.push_back(cause_name(static_cast<Cause>(cause)));
  }
  refuse_rule(key.source(), fmt::format("no cause is called '{}'; use {}", name, fmt::join(names, ", ")));
}

std::string read_pattern(const toml::node& node) {
  const auto pattern = node.value_exact<std::string>();
  if (!pattern) refuse_rule(node.source(), "expected a pattern in quotes, or a list of them");
  const RE2 compiled(*pattern, pattern_options());
  if (!compiled.ok()) refuse_rule(node.source(), "bad pattern: " + compiled.error());
  if (RE2::PartialMatch("", compiled)) refuse_rule(node.source(), "the pattern matches an empty line");
  return fmt::format("(?:{})", *pattern);
}

std::string read_patterns(const toml::node& node) {
  if (!node.is_array()) return read_pattern(node);
  std::vector<std::string> patterns;
  for (const toml::node& each : *node.as_array()) patterns.push_back(read_pattern(each));
  return fmt::format("{}", fmt::join(patterns, "|"));
}

Rule read_rule(const toml::table& table) {
  Rule rule;
  for (const auto& [key, node] : table) {
    if (key == "match") {
      rule.pattern = read_patterns(node);
    } else if (key == "frame") {
      rule.frame = read_patterns(node);
    } else if (key == "cause") {
      rule.cause = read_cause(key, node);
    } else if (key == "weight") {
      rule.weight = read_weight(key, node);
    } else if (key == "doubtful") {
      rule.doubtful = rule_value<bool>(key, node);
    } else if (key == "survivable") {
      rule.survivable = rule_value<bool>(key, node);
    } else if (key == "advice") {
      rule.advice = rule_value<std::string>(key, node);
    } else {
      refuse_rule(
          key.source(),
          fmt::format("unknown key '{}'; use match, frame, cause, weight, doubtful, survivable, advice",
                      key.str()));
    }
  }
  if (rule.pattern.empty()) refuse_rule(table.source(), "the rule needs 'match'");
  if (rule.weight > Weight::kSequel && !table.contains("cause")) {
    refuse_rule(table.source(), "the rule needs 'cause'");
  }
  return rule;
}

toml::table parse_rule_file(std::string_view text, const std::string& source) {
  try {
    return toml::parse(text, std::string_view(source));
  } catch (const toml::parse_error& error) {
    refuse_rule(error.source(), error.description());
  }
}

}  // namespace

std::size_t Rule::position_in(std::string_view line) const {
  re2::StringPiece found;
  const bool matched =
      RE2(pattern, pattern_options()).Match(line, 0, line.size(), RE2::UNANCHORED, &found, 1);
  return matched ? found.data() - line.data() : 0;
}

struct RuleSet::Automaton {
  RE2::Set set{pattern_options(), RE2::UNANCHORED};
  std::map<int, RE2> frames;  // by rule
};

RuleSet::RuleSet(const std::vector<fs::path>& files) : automaton_(std::make_unique<Automaton>()) {
  for (const fs::path& file : files) {
    const auto text = read_file(file);
    if (!text) throw UserError("cannot read the rules in {}", file.string());
    add_rules(*text, file.string());
  }
  add_rules(kBuiltInRules, "rules.toml");
  if (!automaton_->set.Compile())
    throw UserError("the site's rules are too large; use fewer counted repeats");
}

RuleSet::~RuleSet() = default;

void RuleSet::add_rules(std::string_view toml_text, const std::string& source) {
  const toml::table file = parse_rule_file(toml_text, source);
  for (const auto& [key, node] : file) {
    if (key != "rule" || !node.is_array_of_tables()) refuse_rule(key.source(), "expected [[rule]]");
    for (const toml::node& table : *node.as_array()) {
      const Rule& rule = rules_.emplace_back(read_rule(*table.as_table()));
      std::string problem;
      const int index = automaton_->set.Add(rule.pattern, &problem);
      if (index < 0) refuse_rule(table.source(), "bad pattern: " + problem);
      if (!rule.frame.empty()) automaton_->frames.try_emplace(index, rule.frame, pattern_options());
    }
  }
}

std::vector<fs::path> RuleSet::site_files() {
  if (const auto named = env_text(kRulesVariable)) return {*named};
  const fs::path usual = "/etc/rebatch/rules.toml";
  std::error_code unreadable;
  if (fs::exists(usual, unreadable)) return {usual};
  return {};
}

const RuleSet& RuleSet::standard() {
  static const RuleSet kRules(site_files());
  return kRules;
}

const Rule* RuleSet::match(std::string_view line, std::string_view frame) const {
  thread_local std::vector<int> matches;
  if (!automaton_->set.Match(line, &matches)) return nullptr;
  std::sort(matches.begin(), matches.end());
  for (const int index : matches) {
    const auto wanted = automaton_->frames.find(index);
    if (wanted == automaton_->frames.end() || RE2::PartialMatch(frame, wanted->second)) return &rules_[index];
  }
  return nullptr;
}

}  // namespace rebatch
