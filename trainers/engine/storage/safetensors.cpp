#include "trainers/engine/storage/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <bit>
#include <cstring>

#include "common/error.h"
#include "common/job/message.h"
#include "common/size.h"

namespace rebatch {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t kMaxHeaderBytes = 16 * kMiB;
constexpr int kMaxHeaderDepth = 4;
constexpr const char* kChecksumKey = "rebatch_checksum";
constexpr std::string_view kChecksumField = R"("rebatch_checksum":")";
constexpr std::size_t kChecksumDigits = 16;

// XXH3 of the header without the checksum's own digits, which start at `digits`, and then of the data.
std::string checksum_of(std::string_view header, std::size_t digits,
                        const std::vector<std::string_view>& data) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  const auto add = [&](std::string_view bytes) { XXH3_64bits_update(&state, bytes.data(), bytes.size()); };
  add(header.substr(0, digits));
  add(header.substr(std::min(digits + kChecksumDigits, header.size())));
  for (const std::string_view bytes : data) add(bytes);
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

}  // namespace

void write_safetensors(AtomicFile& file, const std::vector<StoredTensor>& tensors, Metadata metadata,
                       const std::function<void()>& progress) {
  metadata[kChecksumKey] = std::string(kChecksumDigits, '0');
  Json entries{{"__metadata__", metadata}};
  std::vector<std::string_view> data;
  std::size_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    entries[tensor.name] = {{"dtype", tensor.dtype},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
    data.push_back(tensor.bytes);
  }
  std::string header = json_line(entries);
  header.back() = ' ';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::size_t digits = header.find(kChecksumField) + kChecksumField.size();
  header.replace(digits, kChecksumDigits, checksum_of(header, digits, data));

  const std::uint64_t length = header.size();
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header);
  for (const std::string_view bytes : data) {
    file.write(bytes);
    progress();
  }
}

SafetensorsFile::SafetensorsFile(fs::path path) : path_(std::move(path)) {
  const Fd file = open_file(path_, O_RDONLY);
  const std::size_t size = fs::file_size(path_);
  if (size < sizeof(std::uint64_t)) throw DamagedFile(path_, "it is cut short");
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) throw_errno("cannot read {}", path_.string());
  mapping_.reset(static_cast<const char*>(start),
                 [start, size](const char* /*same*/) { munmap(start, size); });
  contents_ = {mapping_.get(), size};
  try {
    parse();
  } catch (const Json::exception&) {
    throw DamagedFile(path_, "its header is not that of a safetensors file");
  }
}

void SafetensorsFile::parse() {
  std::uint64_t length = 0;
  std::memcpy(&length, contents_.data(), sizeof length);
  if (length > kMaxHeaderBytes)
    throw DamagedFile(path_, "it is no safetensors file, or its header is over 16 MiB");
  if (length > contents_.size() - sizeof length) throw DamagedFile(path_, "it is cut short");
  header_ = contents_.substr(sizeof length, length);
  const std::string_view data = contents_.substr(sizeof length + length);

  const Json entries =
      Json::parse(header_, [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
        if (depth > kMaxHeaderDepth) throw DamagedFile(path_, "its header nests too deeply");
        return true;
      });
  for (const auto& [name, entry] : entries.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      entry.get_to(metadata_);
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    if (begin > end || end > data.size()) throw DamagedFile(path_, "it is cut short");
    tensors_[name] = {name, entry.at("dtype"), entry.at("shape"), data.substr(begin, end - begin)};
  }
}

bool SafetensorsFile::has_checksum() const { return metadata_.contains(kChecksumKey); }

void SafetensorsFile::verify() const {
  const std::size_t field = header_.find(kChecksumField);
  const std::string_view data = contents_.substr(sizeof(std::uint64_t) + header_.size());
  if (field == std::string_view::npos || !has_checksum() ||
      checksum_of(header_, field + kChecksumField.size(), {data}) != metadata_.at(kChecksumKey)) {
    throw DamagedFile(path_, "its checksum does not match");
  }
}

}  // namespace rebatch
