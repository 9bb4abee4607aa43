#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "common/files.h"

namespace rebatch {

struct StoredTensor {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

using Metadata = std::map<std::string, std::string>;

// The file could be read, and is not what was written.
class DamagedFile : public std::runtime_error {
 public:
  DamagedFile(const fs::path& path, const std::string& problem)
      : std::runtime_error(path.string() + " is damaged (" + problem + ")") {}
};

// Adds a checksum of header and data to the metadata. The caller commits. `progress` is called now and then.
void write_safetensors(AtomicFile& file, const std::vector<StoredTensor>& tensors, Metadata metadata,
                       const std::function<void()>& progress);

// A safetensors file, mapped. Throws DamagedFile, or std::system_error if it cannot be read at all.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(fs::path path);

  const fs::path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // Files from other programs have none.
  bool has_checksum() const;
  void verify() const;

 private:
  void parse();

  fs::path path_;
  std::shared_ptr<const char> mapping_;
  std::string_view contents_;
  std::string_view header_;
  Metadata metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace rebatch
