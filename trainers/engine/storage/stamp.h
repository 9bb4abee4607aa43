#pragma once

#include <optional>

#include "common/job/message.h"
#include "trainers/engine/storage/safetensors.h"

namespace rebatch {

// What a checkpoint, a snapshot or a file of weights says of itself.
struct Stamp {
  static constexpr int kFormat = 1;

  std::string run_id;
  std::int64_t attempt = 0;
  std::int64_t step = 0;
  Json identity;  // every key that affects the result, with its value
  std::optional<double> valid_loss;

  Metadata metadata() const;
  // Throws UserError if a later release wrote the file, and DamagedFile. It does not verify a file that reads
  // well.
  static Stamp of(const SafetensorsFile& file);
};

// The first key whose values differ.
std::optional<std::string> differing_key(const Json& identity, const Json& other);

}  // namespace rebatch
