#include "trainers/audio/index_cache.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include "common/environment.h"

namespace rebatch {
namespace {

// A cache file is its checksum, then MessagePack, which unlike JSON takes names that are not UTF-8.
constexpr int kIndexVersion = 1;
constexpr std::size_t kDigestLength = 16;

fs::path cache_file(const fs::path& folder) {
  return cache_folder() / "audio" /
         fmt::format("{}.v{}", digest(fs::weakly_canonical(fs::absolute(folder)).string()), kIndexVersion);
}

}  // namespace

void to_json(nlohmann::json& json, const IndexEntry& entry) {
  json = std::tie(entry.name, entry.bytes, entry.modified, entry.frames, entry.rate);
}

void from_json(const nlohmann::json& json, IndexEntry& entry) {
  entry = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CachedIndex, folders, files)

std::string digest(std::string_view bytes) {
  return fmt::format("{:0{}x}", XXH3_64bits(bytes.data(), bytes.size()), kDigestLength);
}

CachedIndex load_index(const fs::path& folder) {
  const std::string bytes = read_file(cache_file(folder)).value_or("");
  const std::string_view body = std::string_view(bytes).substr(std::min(kDigestLength, bytes.size()));
  if (!bytes.starts_with(digest(body))) return {};
  return nlohmann::json::from_msgpack(body);
}

void store_index(const fs::path& folder, const CachedIndex& index) {
  std::string body;
  nlohmann::json::to_msgpack(index, body);
  try {
    const fs::path file = cache_file(folder);
    fs::create_directories(file.parent_path());
    replace_file(file, digest(body) + body, Sync::kNo);
  } catch (const std::system_error& error) {
    fmt::print(stderr, "note: every start will index {} again, because {} cannot be written: {}\n",
               folder.string(), cache_folder().string(), error.code().message());
  }
}

}  // namespace rebatch
