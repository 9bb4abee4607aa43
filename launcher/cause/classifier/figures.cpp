#include "launcher/cause/classifier/figures.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

namespace rebatch {
namespace {

// A corrupt size can exceed any integer.
Bytes saturated(double bytes) {
  return bytes < 0x1p63 ? std::llround(bytes) : std::numeric_limits<Bytes>::max();
}

// Finds the size that stands between two patterns.
class SizePattern {
 public:
  SizePattern(const std::string& before, const std::string& after)
      : pattern_("(?i)" + before +
                     R"((\d[\d,]*(?:\.\d*)?(?:e\+\d+)?) ?(?:([KMGTPE])(?:i?B(?:ytes)?)?|B|bytes?)\b)" + after,
                 RE2::Latin1) {}

  std::optional<Bytes> find(std::string_view line) const {
    std::string number;
    std::string unit;
    if (!RE2::PartialMatch(line, pattern_, &number, &unit)) return std::nullopt;
    std::erase(number, ',');
    const std::size_t power = unit.empty() ? 0 : std::string_view("BKMGTPE").find(std::toupper(unit[0]));
    return saturated(std::ldexp(std::strtod(number.c_str(), nullptr), 10 * static_cast<int>(power)));
  }

 private:
  RE2 pattern_;
};

// TensorFlow gives a shape and a type in place of a size.
std::optional<Bytes> tensor_size(std::string_view line) {
  static const RE2 kTensor(R"(tensor with shape ?\[([\d, ]*)\] and type ([a-z]+)(\d*))", RE2::Latin1);
  static const RE2 kExtent(R"((\d+))");
  std::string shape;
  std::string type;
  std::string bits;
  if (!RE2::PartialMatch(line, kTensor, &shape, &type, &bits)) return std::nullopt;

  double bytes = type == "double" ? 8 : type == "float" ? 4 : type == "half" ? 2 : type == "bool" ? 1 : 0;
  if (!bits.empty()) bytes = std::strtod(bits.c_str(), nullptr) / 8;
  if (bytes == 0) return std::nullopt;
  re2::StringPiece extents(shape);
  for (double extent = 0; RE2::FindAndConsume(&extents, kExtent, &extent);) bytes *= extent;
  return saturated(bytes);
}

std::optional<Bytes> bare_byte_count(std::string_view line) {
  static const RE2 kCount(R"((?:buffer of size|allocate buffer:|alloc of size|alloc memory of) (\d+)\b)",
                          RE2::Latin1);
  double bytes = 0;
  if (!RE2::PartialMatch(line, kCount, &bytes)) return std::nullopt;
  return saturated(bytes);
}

}  // namespace

std::optional<Bytes> requested_size(std::string_view line) {
  static const SizePattern kRequest(
      R"((?:alloc(?:ate|ating|ation of)?(?: async| more than| another| memory| request for| buffer of)?|)"
      R"(\bmmap|Requested *:|buffer size:|vector of size|to reserve) +)",
      "");
  if (const auto size = kRequest.find(line)) return size;
  if (const auto size = tensor_size(line)) return size;
  return bare_byte_count(line);
}

DeviceMemory device_memory(std::string_view line) {
  static const SizePattern kCapacity("(?:total capaci?ty of|max allowed:) ", "");
  static const SizePattern kOldCapacity("", " total capacity");
  static const SizePattern kFree("", " (?:is )?free");
  static const SizePattern kOwn("this process has ", "");

  DeviceMemory memory{kCapacity.find(line), kFree.find(line), kOwn.find(line)};
  if (!memory.capacity) memory.capacity = kOldCapacity.find(line);
  // In a container PyTorch lists the process itself among the others, so only "this process" settles it.
  if (memory.capacity && memory.free && memory.used_by_process) {
    const Bytes used = std::max<Bytes>(*memory.capacity - *memory.free, 0);
    memory.used_by_others = std::max<Bytes>(used - *memory.used_by_process, 0);
  }
  return memory;
}

}  // namespace rebatch
