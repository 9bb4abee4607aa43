// Messages are JSON objects with a "type", one to a line.
#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>

namespace rebatch {

using Json = nlohmann::json;

// Bytes that are not UTF-8 are replaced, never refused: paths and logs hold anything.
inline std::string json_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

template <typename Message>
Json encode(const Message& message) {
  Json json = message;
  json["type"] = Message::kType;
  return json;
}

// Empty if the message is of another type.
template <typename Message>
std::optional<Message> decode(const Json& json) {
  if (json.at("type") != Message::kType) return std::nullopt;
  return json.get<Message>();
}

}  // namespace rebatch

// Goes last in a message's struct, and lists its fields.
#define REBATCH_MESSAGE(Type, ...)            \
  static constexpr const char* kType = #Type; \
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Type, __VA_ARGS__)
