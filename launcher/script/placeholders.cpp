#include "launcher/script/placeholders.h"

#include <re2/re2.h>

#include <algorithm>

namespace rebatch {
namespace {

std::size_t find_placeholder(const std::string& word, std::string_view placeholder) {
  std::size_t at = word.find(placeholder);
  while (at != std::string::npos && at > 0 && word[at - 1] == '$') at = word.find(placeholder, at + 1);
  return at;
}

}  // namespace

bool has_placeholder(const Words& command, std::string_view placeholder) {
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    return find_placeholder(word, placeholder) != std::string::npos;
  });
}

std::optional<std::pair<std::string, std::string_view>> misspelt_placeholder(const Words& command) {
  static const RE2 kBraces(R"((?:^|[^$])(\{[\w-]+\}))", RE2::Latin1);
  const auto bare = [](std::string name) {
    std::erase_if(name, [](char letter) { return letter == '_' || letter == '-'; });
    for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    return name;
  };
  for (const std::string& word : command) {
    re2::StringPiece rest(word);
    for (std::string typed; RE2::FindAndConsume(&rest, kBraces, &typed);) {
      for (const std::string_view right :
           {kMicroBatch, kAccumulate, kWorldBatch, kEvalBatch, kWorkers, kNodes, kResume}) {
        if (typed != right && bare(typed) == bare(std::string(right))) return std::pair(typed, right);
      }
    }
  }
  return std::nullopt;
}

Words fill_placeholders(const Words& command, const Filling& filling) {
  Words filled;
  for (std::string word : command) {
    if (word == kResume) {
      filled.insert(filled.end(), filling.resume.begin(), filling.resume.end());
      continue;
    }
    for (const auto& [placeholder, value] : {std::pair{kMicroBatch, filling.micro_batch},
                                             {kAccumulate, filling.accumulate},
                                             {kWorldBatch, filling.micro_batch * filling.world},
                                             {kEvalBatch, filling.eval_batch},
                                             {kWorkers, filling.workers},
                                             {kNodes, filling.nodes}}) {
      for (std::size_t at = 0; (at = find_placeholder(word, placeholder)) != std::string::npos;) {
        word.replace(at, placeholder.size(), std::to_string(value));
      }
    }
    filled.push_back(std::move(word));
  }
  return filled;
}

Words resume_words(const std::string& flag, const std::string& checkpoint) {
  return flag.ends_with('=') ? Words{flag + checkpoint} : Words{flag, checkpoint};
}

}  // namespace rebatch
