#include "launcher/workload/checkpoints.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "common/job/message.h"
#include "common/size.h"
#include "launcher/system/glob.h"

namespace rebatch {
namespace {

using Checkpoints = std::vector<ScriptCheckpoint>;

// Files written within this time of each other are taken for parts of one save.
constexpr auto kTogether = std::chrono::seconds(120);

// Each file's size, by its path within the checkpoint. A checkpoint that is a file has one, with no name.
using Contents = std::map<std::string, Bytes>;

Contents contents_of(const fs::path& path) {
  constexpr std::size_t kMostFiles = 20'000;
  std::error_code gone;
  if (!fs::is_directory(path, gone)) return {{"", static_cast<Bytes>(fs::file_size(path, gone))}};
  Contents contents;
  for (fs::recursive_directory_iterator entry(path, gone);
       entry != fs::recursive_directory_iterator() && contents.size() < kMostFiles; entry.increment(gone)) {
    if (std::error_code unreadable; entry->is_regular_file(unreadable))
      contents[entry->path().lexically_relative(path)] = static_cast<Bytes>(entry->file_size(unreadable));
  }
  return contents;
}

Bytes size_of(const Contents& contents) {
  Bytes sum = 0;
  for (const auto& [name, size] : contents) sum += size;
  return sum;
}

// ---- Which is the furthest.

// A folder is as new as the newest thing in it.
fs::file_time_type time_written(const fs::path& path, std::error_code& gone) {
  fs::file_time_type newest = fs::last_write_time(path, gone);
  std::error_code ignored;
  std::optional<fs::file_time_type> inside;
  for (fs::directory_iterator entry(path, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    inside = std::max(inside, std::optional(entry->last_write_time(ignored)));
  }
  return inside.value_or(newest);
}

// A link to another match, such as out/latest, is no checkpoint of its own.
Checkpoints distinct_matches(const std::string& pattern) {
  std::map<fs::path, ScriptCheckpoint> by_target;
  for (const std::string& path : paths_matching(pattern)) {
    std::error_code gone;
    const fs::path target = fs::canonical(path, gone);
    const auto written = gone ? fs::file_time_type() : time_written(path, gone);
    if (!gone && !(by_target.contains(target) && fs::is_symlink(path, gone)))
      by_target[target] = {path, written};
  }
  Checkpoints found;
  for (auto& [target, checkpoint] : by_target) found.push_back(std::move(checkpoint));
  return found;
}

std::string name_of(const ScriptCheckpoint& checkpoint) {
  return (fs::path(checkpoint.path) / "").parent_path().filename();
}

std::string without_numbers(std::string name) {
  static const RE2 kNumber(R"(\d+(\.\d+)?)", RE2::Latin1);
  RE2::GlobalReplace(&name, kNumber, "#");
  return name;
}

// Equal for the checkpoints in one folder whose names differ only in numbers.
std::string series_of(const ScriptCheckpoint& checkpoint) {
  return (fs::path(checkpoint.path) / "").parent_path().parent_path() / without_numbers(name_of(checkpoint));
}

// The epoch and step that a name gives, and the series within which they can be compared. A whole number with
// no such label may be a stage, in which steps count anew, or a slot that is used in turn. A fraction is a
// score.
std::pair<std::string, std::vector<std::int64_t>> place_of(const ScriptCheckpoint& checkpoint) {
  static const RE2 kScore(R"(\d+\.\d+)", RE2::Latin1);
  static const RE2 kPlace(R"((?i)(?:(?:epoch|step|iter|iteration|update)s?[-_=]?|checkpoint-)(\d{1,18}))",
                          RE2::Latin1);
  static const RE2 kSlot(R"((?i)checkpoint-(\d(?:\D|$)))", RE2::Latin1);
  std::string name = name_of(checkpoint);
  RE2::GlobalReplace(&name, kScore, "#");
  RE2::GlobalReplace(&name, kSlot, R"(#\1)");
  std::vector<std::int64_t> place;
  re2::StringPiece rest(name);
  for (std::int64_t number = 0; RE2::FindAndConsume(&rest, kPlace, &number);) place.push_back(number);
  RE2::GlobalReplace(&name, kPlace, "#");
  return {fs::path(series_of(checkpoint)) / name, place};
}

bool is_named(const ScriptCheckpoint& checkpoint, const RE2& word) {
  return RE2::PartialMatch(name_of(checkpoint), word);
}

// By time, except where names know better: a copy loses times, and a clock can be wrong.
void sort_furthest_first(Checkpoints& found) {
  std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
    return a.written != b.written ? a.written > b.written : strverscmp(a.path.c_str(), b.path.c_str()) > 0;
  });
  std::map<std::string, std::vector<std::size_t>> slots_by_series;
  for (std::size_t slot = 0; slot < found.size(); ++slot) {
    // A copy writes one file soon after another. A lower step long after a higher one was counted anew,
    // except in a folder, to which an evaluation may add at any time.
    constexpr auto kLongestGap = std::chrono::minutes(10);
    auto& slots = slots_by_series[place_of(found[slot]).first];
    std::error_code gone;
    if (slots.empty() || found[slots.back()].written - found[slot].written < kLongestGap ||
        fs::is_directory(found[slot].path, gone))
      slots.push_back(slot);
  }
  const Checkpoints by_time = found;
  for (const auto& [series, slots] : slots_by_series) {
    std::multimap<std::vector<std::int64_t>, std::size_t, std::greater<>> by_place;
    for (const std::size_t slot : slots) by_place.emplace(place_of(by_time[slot]).second, slot);
    auto slot = slots.begin();
    for (const auto& [place, from] : by_place) found[*slot++] = by_time[from];
  }

  // The best is a copy of the last beside it, or its weights, unless it is much newer and no smaller.
  static const RE2 kBest("(?i)best");
  static const RE2 kLast("(?i)last|latest");
  const auto last = std::find_if(found.begin(), found.end(), [](auto& one) { return is_named(one, kLast); });
  if (last == found.end()) return;
  const fs::path folder = fs::path(series_of(*last)).parent_path();
  const ScriptCheckpoint latest = *last;
  std::stable_partition(found.begin(), last + 1, [&](const ScriptCheckpoint& one) {
    if (one.written - latest.written > kTogether &&
        size_of(contents_of(one.path)) >= size_of(contents_of(latest.path)) / 100 * 99)
      return true;
    return !is_named(one, kBest) || fs::path(series_of(one)).parent_path() != folder;
  });
}

// ---- Which is whole.

// torch.save and numpy.savez write zip archives, whose table of contents comes last.
bool is_cut_archive(std::ifstream& file, std::streamoff size) {
  constexpr std::streamoff kLongestEnding = 22 + 65535;
  std::string bytes(4, '\0');
  if (!file.read(bytes.data(), 4) || bytes != "PK\3\4") return false;
  bytes.resize(std::min(size, kLongestEnding));
  file.seekg(size - std::ssize(bytes)).read(bytes.data(), std::ssize(bytes));
  return bytes.find("PK\5\6") == std::string::npos;
}

// Its header comes first, after the header's length, and says where each tensor ends.
bool is_cut_safetensors(std::ifstream& file, std::streamoff size) {
  constexpr std::uint64_t kLongestHeader = 100 * kMiB;
  std::uint64_t length = 0;
  if (!file.read(reinterpret_cast<char*>(&length), sizeof length)) return true;
  if (length > kLongestHeader) return false;
  std::string header(length, '\0');
  if (!file.read(header.data(), std::ssize(header))) return true;
  const Json tensors = Json::parse(header, nullptr, false);
  const Json::json_pointer end("/data_offsets/1");
  return tensors.is_object() && std::any_of(tensors.begin(), tensors.end(), [&](const Json& tensor) {
           return tensor.contains(end) && tensor[end].is_number() && tensor[end] > size - file.tellg();
         });
}

bool is_cut(const fs::path& path, Bytes size) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return false;
  return path.extension() == ".safetensors" ? is_cut_safetensors(file, size) : is_cut_archive(file, size);
}

// A file that a folder lacks, or has empty, although the folders before it in its series all have it. The
// number of shards may change with the number of ranks, so numbers in names do not count.
std::string gap_shown_by(const Contents& own, const std::vector<const Contents*>& earlier) {
  const auto kinds_in = [](const Contents& contents) {
    std::set<std::string> kinds;
    for (const auto& [name, size] : contents) kinds.insert(without_numbers(name));
    return kinds;
  };
  // What an evaluation adds after the save, and the Trainer's file whose name depends on the number of ranks.
  static const RE2 kOptional(
      R"((?i)(^|[^a-z])(eval|metric|result|score|samples?[^a-z]|predictions|best|rng_state)|\.(png|jpg|wav)$)");
  if (earlier.empty()) return "";
  const std::set<std::string> own_kinds = kinds_in(own);
  const std::set<std::string> oldest_kinds = kinds_in(*earlier.back());
  for (const auto& [name, size] : *earlier.front()) {
    if (is_named_like_a_log(name) || !oldest_kinds.contains(without_numbers(name))) continue;
    if (!own_kinds.contains(without_numbers(name)) && !RE2::PartialMatch(name, kOptional))
      return "it has no " + name;
    if (size > 0 && own.contains(name) && own.at(name) == 0) return fmt::format("its {} is empty", name);
  }
  return "";
}

std::string sign_of_a_cut_save(const ScriptCheckpoint& checkpoint, const Contents& contents,
                               const std::vector<const Contents*>& earlier) {
  const fs::path path = checkpoint.path;
  const std::set<fs::path> temporary{".tmp", ".part", ".partial"};
  if (temporary.contains(path.extension())) return "it is a temporary file";
  if (contents.empty()) return "it is empty";
  if (contents.contains("")) {
    return contents.at("") == 0 ? "it is empty" : is_cut(path, contents.at("")) ? "it is cut short" : "";
  }
  // The Hugging Face Trainer writes its state last.
  if (contents.contains("checkpoint-is-incomplete.txt")) return "it is marked as incomplete";
  if (name_of(checkpoint).starts_with("checkpoint-") && contents.contains("training_args.bin") &&
      !contents.contains("trainer_state.json")) {
    return "it has no trainer_state.json";
  }
  if (std::string gap = gap_shown_by(contents, earlier); !gap.empty()) return gap;
  for (const auto& [name, size] : contents) {
    if (is_cut(path / name, size)) return fmt::format("its {} is cut short", name);
  }
  return "";
}

// An optimiser's state is at least as large as the weights. So a checkpoint that is much smaller than one of
// another series has only weights, if its name says so too or the two were written together.
bool has_only_weights(const ScriptCheckpoint& small, Bytes size, const ScriptCheckpoint& large,
                      Bytes large_size) {
  static const RE2 kOfWeights("(?i)best|weights|weight([^a-z]|$)|(^|[^a-z])ema([^a-z]|$)");
  static const RE2 kOfState(R"((?i)last|latest|state|resume|step|epoch|iter|^ckpt|^checkpoint)");
  // Large, but nothing to resume from.
  static const RE2 kOfOtherUse("(?i)^(optim|replay|buffer|merged|base[^a-z]|pretrained)");
  if (is_named(large, kOfOtherUse) && !is_named(small, kOfOtherUse)) return false;
  if (series_of(small) == series_of(large) || size >= large_size / 10 * 7) return false;
  if (is_named(small, kOfWeights)) return true;
  // The state of a small adapter may lie beside an export of the whole model.
  const bool names_disagree =
      is_named(large, kOfWeights) || (is_named(small, kOfState) && !is_named(large, kOfState));
  return !names_disagree && std::chrono::abs(small.written - large.written) < kTogether;
}

}  // namespace

std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern) {
  constexpr int kWholeOnesWanted = 6;
  constexpr std::size_t kNeighbours = 2;
  Checkpoints found = distinct_matches(pattern);
  sort_furthest_first(found);

  std::map<std::size_t, Contents> listed;
  const auto contents = [&](std::size_t index) -> const Contents& {
    return listed.contains(index) ? listed[index] : listed[index] = contents_of(found[index].path);
  };
  std::size_t judged = 0;
  for (int whole = 0; judged < found.size() && whole < kWholeOnesWanted; ++judged) {
    ScriptCheckpoint& checkpoint = found[judged];
    const std::string series = series_of(checkpoint);
    std::vector<const Contents*> earlier;
    const bool is_folder = !contents(judged).contains("");
    for (std::size_t other = judged + 1; is_folder && other < found.size() && earlier.size() < kNeighbours;
         ++other) {
      if (series_of(found[other]) == series && !contents(other).contains(""))
        earlier.push_back(&contents(other));
    }
    checkpoint.flaw = sign_of_a_cut_save(checkpoint, contents(judged), earlier);
    checkpoint.is_unfinished = !checkpoint.is_whole();
    if (checkpoint.is_whole()) ++whole;
  }
  found.resize(judged);

  std::vector<Bytes> sizes(judged);
  for (std::size_t index = 0; index < judged; ++index) sizes[index] = size_of(contents(index));
  for (std::size_t small = 0; small < judged; ++small) {
    for (std::size_t large = 0; large < judged && found[small].is_whole(); ++large) {
      if (found[large].is_unfinished ||
          !has_only_weights(found[small], sizes[small], found[large], sizes[large]))
        continue;
      found[small].flaw =
          fmt::format("it seems to hold only weights, at {} beside the {} of {}", format_size(sizes[small]),
                      format_size(sizes[large]), found[large].path);
    }
  }
  return found;
}

std::optional<fs::path> find_stray_checkpoint(const fs::path& folder, fs::file_time_type since) {
  constexpr int kMostEntries = 100'000;
  constexpr int kDeepest = 5;
  const std::set<fs::path> endings{".pt", ".pth",   ".ckpt",    ".safetensors",
                                   ".h5", ".keras", ".msgpack", ".distcp"};
  std::error_code ignored;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, ignored);
  for (int seen = 0; entry != fs::recursive_directory_iterator() && seen < kMostEntries;
       entry.increment(ignored), ++seen) {
    const fs::path& path = entry->path();
    if (entry.depth() >= kDeepest || path.filename().string().starts_with('.'))
      entry.disable_recursion_pending();
    if (endings.contains(path.extension()) && entry->last_write_time(ignored) > since) return path;
  }
  return std::nullopt;
}

}  // namespace rebatch
