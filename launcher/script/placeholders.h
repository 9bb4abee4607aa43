#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rebatch {

inline constexpr std::string_view kMicroBatch = "{micro_batch}";
inline constexpr std::string_view kAccumulate = "{accumulate}";
inline constexpr std::string_view kWorldBatch = "{world_batch}";
inline constexpr std::string_view kEvalBatch = "{eval_batch}";
inline constexpr std::string_view kWorkers = "{workers}";
inline constexpr std::string_view kNodes = "{nodes}";
inline constexpr std::string_view kResume = "{resume}";

using Words = std::vector<std::string>;

struct Filling {
  std::int64_t micro_batch;
  std::int64_t accumulate;
  std::int64_t world;
  std::int64_t eval_batch;
  std::int64_t workers;
  std::int64_t nodes;
  Words resume;
};

// After a $, braces are a shell's or Hydra's, and no placeholder.
bool has_placeholder(const Words& command, std::string_view placeholder);

// A placeholder but for its case or its dashes, such as {micro-batch}, and the right spelling.
std::optional<std::pair<std::string, std::string_view>> misspelt_placeholder(const Words& command);

// {resume} must be a word of its own. All other text stays as it is.
Words fill_placeholders(const Words& command, const Filling& filling);

// A flag that ends in = makes one word with the path.
Words resume_words(const std::string& flag, const std::string& checkpoint);

}  // namespace rebatch
