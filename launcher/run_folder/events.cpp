#include "launcher/run_folder/events.h"

#include "common/job/message.h"

namespace rebatch::event {
namespace {

struct FieldWriter {
  Json& object;
  bool omits_unknown;

  template <typename Value>
  void operator()(const char* key, const Value& value, std::optional<AtLeast> /*needed*/ = {}) {
    if constexpr (std::is_same_v<Value, std::string>) {
      object[key] = value.substr(0, kLongestEventLine / 16);
    } else {
      object[key] = value;
    }
  }
  template <typename Value>
  void operator()(const char* key, const std::optional<Value>& value) {
    if (value) return (*this)(key, *value);
    if (!omits_unknown) object[key] = nullptr;
  }
};

// Each returns whether the JSON has the member's type. Whole numbers go from 0 to 2^53.
bool read_value(const Json& json, std::int64_t& member) {
  if (!json.is_number_unsigned() || json.get<std::uint64_t>() > std::uint64_t{1} << 53) return false;
  member = json.get<std::int64_t>();
  return true;
}
bool read_value(const Json& json, double& member) { return json.is_number() && (json.get_to(member), true); }
bool read_value(const Json& json, bool& member) { return json.is_boolean() && (json.get_to(member), true); }
bool read_value(const Json& json, std::string& member) {
  return json.is_string() && (json.get_to(member), true);
}
bool read_value(const Json& json, std::vector<std::string>& member) {
  if (!json.is_array()) return false;
  for (const Json& item : json) read_value(item, member.emplace_back());
  return true;
}
template <typename Value>
bool read_value(const Json& json, std::optional<Value>& member) {
  if (Value value{}; read_value(json, value)) member = std::move(value);
  return member.has_value();
}

struct FieldReader {
  const Json& object;
  bool is_whole = true;

  template <typename Value>
  void operator()(std::string_view key, Value& member, std::optional<AtLeast> needed = {}) {
    const auto found = object.find(key);
    bool is_there = found != object.end() && read_value(*found, member);
    if (!needed) return;
    if constexpr (std::is_same_v<Value, std::int64_t>) is_there = is_there && member >= needed->least;
    if constexpr (std::is_same_v<Value, std::string>) is_there = std::ssize(member) >= needed->least;
    is_whole = is_whole && is_there;
  }
};

// An empty event of that kind. The last of Any stands for those that are unknown.
template <std::size_t kIndex = 0>
Any of_kind(std::string_view kind) {
  using Kind = std::variant_alternative_t<kIndex, Any>;
  if constexpr (kIndex + 1 < std::variant_size_v<Any>) {
    if (kind != Kind::kKind) return of_kind<kIndex + 1>(kind);
  }
  return Kind();
}

}  // namespace

std::string to_line(Record record) {
  Json object;
  FieldWriter writer{object, record.as<Usage>() != nullptr};
  writer("time", record.time);
  std::visit(
      [&](auto& what) {
        if (what.kKind != Step::kKind) object["event"] = what.kKind;
        what.fields(writer);
      },
      record.what);
  return json_line(object);
}

std::optional<Record> from_line(std::string_view line) {
  // The parser would take a zero byte, such as a crash leaves, for the end.
  if (line.size() > kLongestEventLine || line.find('\0') != std::string_view::npos) return std::nullopt;
  const Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return std::nullopt;
  FieldReader reader{object};
  std::string kind;
  reader("event", kind);
  Record record{of_kind(kind.empty() ? Step::kKind : kind)};
  reader("time", record.time);
  std::visit([&](auto& what) { what.fields(reader); }, record.what);
  return reader.is_whole ? std::optional(std::move(record)) : std::nullopt;
}

}  // namespace rebatch::event
