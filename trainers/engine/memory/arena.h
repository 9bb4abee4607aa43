#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "common/size.h"

namespace rebatch {

// One range of addresses for the tensors of a pass, filled from the bottom. What it holds is therefore known
// to the byte, and each step reuses the pages of the last. Thread-safe.
class Arena {
 public:
  // Reserves addresses, and no memory.
  explicit Arena(Bytes capacity);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Null if the arena would reach beyond `budget`. Aligned to 64 bytes.
  void* allocate(Bytes size, Bytes budget);
  void free(void* block);
  bool owns(const void* block) const { return block >= base_ && block < base_ + capacity_; }

  // Gives the pages above the last live block back to the system.
  void release();

  // The highest address asked for since restart_peak(), granted or not.
  Bytes peak() const;
  void restart_peak();
  // The highest address granted since release().
  Bytes extent() const;

 private:
  char* base_ = nullptr;
  Bytes capacity_;
  mutable std::mutex mutex_;
  std::map<Bytes, Bytes> holes_;             // offset to size; all lie below top_, and none touch
  std::unordered_map<Bytes, Bytes> blocks_;  // offset to size
  Bytes top_ = 0;
  Bytes peak_ = 0;
  Bytes extent_ = 0;
};

}  // namespace rebatch
