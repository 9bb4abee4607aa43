#include "launcher/run_folder/tfevents.h"

#include <boost/crc.hpp>

#include <bit>

namespace rebatch::tfevents {
namespace {

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
enum Field {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kSessionLog = 7,
  kSessionStatus = 1,
  kSummaryValue = 1,
  kTag = 1,
  kSimpleValue = 2,
};
enum WireType { kVarint = 0, kFixed64 = 1, kLengthFirst = 2, kFixed32 = 5 };
constexpr int kSessionStart = 1;

template <typename Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(Field number, WireType type, std::string_view bytes) {
  return (varint(number << 3 | type) + (type == kLengthFirst ? varint(bytes.size()) : "")).append(bytes);
}

std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian(std::rotr<std::uint32_t>(crc32c.checksum(), 15) + 0xA282EAD8U);
}

std::string record(double time, std::int64_t step, Field kind, std::string_view content) {
  const std::string event = field(kWallTime, kFixed64, little_endian(time)) +
                            field(kStep, kVarint, varint(step)) + field(kind, kLengthFirst, content);
  return with_checksum(little_endian<std::uint64_t>(event.size())) + with_checksum(event);
}

}  // namespace

std::string header(double time) { return record(time, 0, kFileVersion, "brain.Event:2"); }

std::string restart(double time, std::int64_t step) {
  return record(time, step, kSessionLog, field(kSessionStatus, kVarint, varint(kSessionStart)));
}

std::string scalars(double time, std::int64_t step, const std::vector<Scalar>& values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary += field(kSummaryValue, kLengthFirst,
                     field(kTag, kLengthFirst, tag) +
                         field(kSimpleValue, kFixed32, little_endian(static_cast<float>(value))));
  }
  return record(time, step, kSummary, summary);
}

}  // namespace rebatch::tfevents
