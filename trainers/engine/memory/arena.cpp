#include "trainers/engine/memory/arena.h"

#include <sys/mman.h>

#include "common/error.h"

namespace rebatch {
namespace {

constexpr Bytes round_up(Bytes size, Bytes unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

Arena::Arena(Bytes capacity) : capacity_(capacity) {
  // `ulimit -v`, or a system that does not overcommit, may allow less.
  for (; capacity_ >= kMiB; capacity_ /= 2) {
    void* range =
        mmap(nullptr, capacity_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) continue;
    base_ = static_cast<char*>(range);
    madvise(base_, capacity_, MADV_HUGEPAGE);
    return;
  }
  throw_errno("cannot reserve addresses for tensors");
}

Arena::~Arena() { munmap(base_, capacity_); }

void* Arena::allocate(Bytes size, Bytes budget) {
  size = round_up(size, 64);
  const std::lock_guard lock(mutex_);
  auto best = holes_.end();
  for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
    if (hole->second >= size && (best == holes_.end() || hole->second < best->second)) best = hole;
  }
  const Bytes offset = best == holes_.end() ? top_ : best->first;
  peak_ = std::max(peak_, offset + size);
  if (offset + size > std::min(budget, capacity_)) return nullptr;

  if (best == holes_.end()) {
    top_ += size;
    extent_ = std::max(extent_, top_);
  } else {
    if (best->second > size) holes_.emplace(offset + size, best->second - size);
    holes_.erase(best);
  }
  blocks_.emplace(offset, size);
  return base_ + offset;
}

void Arena::free(void* block) {
  const std::lock_guard lock(mutex_);
  Bytes start = static_cast<char*>(block) - base_;
  Bytes end = start + blocks_.extract(start).mapped();
  if (const auto next = holes_.extract(end)) end += next.mapped();
  if (auto before = holes_.lower_bound(start);
      before != holes_.begin() && (--before, before->first + before->second == start)) {
    start = before->first;
    holes_.erase(before);
  }
  if (end == top_) {
    top_ = start;
  } else {
    holes_.emplace(start, end - start);
  }
}

void Arena::release() {
  const std::lock_guard lock(mutex_);
  const Bytes keep = round_up(top_, 64 * kKiB);
  if (keep < extent_)
    madvise(base_ + keep, std::min(round_up(extent_, 2 * kMiB), capacity_) - keep, MADV_DONTNEED);
  extent_ = top_;
}

Bytes Arena::peak() const {
  const std::lock_guard lock(mutex_);
  return peak_;
}

void Arena::restart_peak() {
  const std::lock_guard lock(mutex_);
  peak_ = top_;
}

Bytes Arena::extent() const {
  const std::lock_guard lock(mutex_);
  return extent_;
}

}  // namespace rebatch
