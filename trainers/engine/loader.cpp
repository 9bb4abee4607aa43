#include "trainers/engine/loader.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

namespace rebatch {

std::future<std::vector<Example>> load_ahead(Slice positions, std::function<Example(std::int64_t)> load) {
  // Two even on one core: on a network file system a reader mostly waits.
  const std::int64_t threads =
      std::min<std::int64_t>(positions.count, std::clamp(at::get_num_threads(), 2, 8));
  return std::async(std::launch::async, [positions, threads, load = std::move(load)] {
    std::vector<Example> examples(positions.count);
    std::atomic<std::int64_t> next = 0;
    const auto read = [&] {
      for (std::int64_t i = next++; i < positions.count; i = next++) examples[i] = load(positions.first + i);
    };
    std::vector<std::future<void>> readers;
    for (std::int64_t i = 1; i < threads; ++i) readers.push_back(std::async(std::launch::async, read));
    read();
    for (auto& reader : readers) reader.get();
    return examples;
  });
}

}  // namespace rebatch
