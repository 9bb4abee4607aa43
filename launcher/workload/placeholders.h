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
inline constexpr std::string_view kResume = "{resume}";
inline constexpr std::string_view kCheckpoint = "{checkpoint}";
inline constexpr std::string_view kGlobalBatch = "{global_batch}";
inline constexpr std::string_view kWorldAccumulate = "{world_accumulate}";
inline constexpr std::string_view kRank = "{rank}";
inline constexpr std::string_view kLocalRank = "{local_rank}";

using Words = std::vector<std::string>;

struct Filling {
  std::int64_t micro_batch;
  std::int64_t accumulate;
  std::int64_t world;
  std::int64_t eval_batch;
  std::int64_t workers;
  std::int64_t nodes;
  Words resume;  // with placeholders of its own
  std::string checkpoint;
  std::int64_t global_batch = 0;
  std::int64_t rank = 0;
  std::int64_t local_rank = 0;
  std::int64_t attempt = 0;
};

// After a $, braces are a shell's or Hydra's, and no placeholder.
bool has_placeholder(const Words& command, std::string_view placeholder);

// A placeholder but for its case or its dashes, such as {micro-batch}, and the right spelling.
std::optional<std::pair<std::string, std::string>> misspelt_placeholder(const Words& command);

// All but {resume}. Other text stays as it is, and so do braces in what is filled in.
std::string fill_text(const std::string& text, const Filling& filling);
// {resume} must be a word of its own.
Words fill_placeholders(const Words& command, const Filling& filling);

}  // namespace rebatch
