#include "launcher/workload/placeholders.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "common/words.h"

namespace rebatch {
namespace {

std::map<std::string_view, std::string> values_of(const Filling& filling) {
  using std::to_string;
  return {{kMicroBatch, to_string(filling.micro_batch)},
          {kAccumulate, to_string(filling.accumulate)},
          {kWorldBatch, to_string(filling.micro_batch * filling.world)},
          {kWorldAccumulate, to_string(filling.accumulate * filling.world)},
          {kGlobalBatch, to_string(filling.global_batch)},
          {kEvalBatch, to_string(filling.eval_batch)},
          {kWorkers, to_string(filling.workers)},
          {"{nodes}", to_string(filling.nodes)},
          {"{world_size}", to_string(filling.world)},
          {kRank, to_string(filling.rank)},
          {kLocalRank, to_string(filling.local_rank)},
          {"{attempt}", to_string(filling.attempt)},
          {kCheckpoint, filling.checkpoint},
          {kResume, std::string(kResume)}};
}

// Each name in braces that follows no $, as a part of `text`.
std::vector<std::string_view> names_in(const std::string& text) {
  static const RE2 kBraces(R"((\$?\{[\w-]+\}))", RE2::Latin1);
  std::vector<std::string_view> names;
  for (re2::StringPiece rest(text), name; RE2::FindAndConsume(&rest, kBraces, &name);) {
    if (name[0] != '$') names.emplace_back(name.data(), name.size());
  }
  return names;
}

}  // namespace

bool has_placeholder(const Words& command, std::string_view placeholder) {
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    const std::vector<std::string_view> names = names_in(word);
    return std::find(names.begin(), names.end(), placeholder) != names.end();
  });
}

std::optional<std::pair<std::string, std::string>> misspelt_placeholder(const Words& command) {
  // torchrun's variables, which a script given as text may well print.
  static const RE2 kVariable(R"(\{(RANK|LOCAL_RANK|WORLD_SIZE)\})");
  const auto bare = [](std::string_view name) {
    return lower_case(replace_all(replace_all(name, "_", ""), "-", ""));
  };
  const auto known = values_of({});
  for (const std::string& word : command) {
    for (const std::string_view typed : names_in(word)) {
      for (const auto& [right, value] : known) {
        if (typed != right && bare(typed) == bare(right) && !RE2::FullMatch(typed, kVariable))
          return std::pair(std::string(typed), std::string(right));
      }
    }
  }
  return std::nullopt;
}

std::string fill_text(const std::string& text, const Filling& filling) {
  const auto values = values_of(filling);
  std::string filled;
  const char* copied = text.data();
  for (const std::string_view name : names_in(text)) {
    if (!values.contains(name)) continue;
    filled.append(copied, name.data()).append(values.at(name));
    copied = name.data() + name.size();
  }
  return filled.append(copied, text.data() + text.size());
}

Words fill_placeholders(const Words& command, const Filling& filling) {
  Words filled;
  for (const std::string& word : command) {
    for (const std::string& part : word == kResume ? filling.resume : Words{word})
      filled.push_back(fill_text(part, filling));
  }
  return filled;
}

}  // namespace rebatch
