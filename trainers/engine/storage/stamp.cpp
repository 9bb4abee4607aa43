#include "trainers/engine/storage/stamp.h"

#include "common/error.h"

namespace rebatch {

Metadata Stamp::metadata() const {
  Metadata metadata{{"rebatch_format", std::to_string(kFormat)},
                    {"run_id", run_id},
                    {"attempt", std::to_string(attempt)},
                    {"step", std::to_string(step)},
                    {"identity", identity.dump()}};
  if (valid_loss) metadata["valid_loss"] = fmt::format("{}", *valid_loss);
  return metadata;
}

Stamp Stamp::of(const SafetensorsFile& file) {
  const Metadata& metadata = file.metadata();
  try {
    if (const std::string& format = metadata.at("rebatch_format"); format != std::to_string(kFormat)) {
      file.verify();
      throw UserError("{} has format {}, and this release reads format {}; use a later rebatch",
                      file.path().string(), format, kFormat);
    }
    Stamp stamp{metadata.at("run_id"), std::stoll(metadata.at("attempt")), std::stoll(metadata.at("step")),
                Json::parse(metadata.at("identity"))};
    if (metadata.contains("valid_loss")) stamp.valid_loss = std::stod(metadata.at("valid_loss"));
    if (stamp.identity.is_object()) return stamp;
  } catch (const std::logic_error&) {
  } catch (const Json::exception&) {
  }
  throw DamagedFile(file.path(), "its metadata is not what rebatch writes");
}

std::optional<std::string> differing_key(const Json& identity, const Json& other) {
  // The data's fingerprints come last: they also change with settings such as data.segment.
  std::optional<std::string> fingerprint;
  for (const Json* side : {&identity, &other}) {
    for (const auto& item : side->items()) {
      if (identity.value(item.key(), Json()) == other.value(item.key(), Json())) continue;
      if (item.key() != "data.train" && item.key() != "data.valid") return item.key();
      if (!fingerprint) fingerprint = item.key();
    }
  }
  return fingerprint;
}

}  // namespace rebatch
