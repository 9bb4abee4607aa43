#include "trainers/engine/evaluator.h"

#include <fmt/format.h>

#include "trainers/engine/loader.h"
#include "trainers/engine/upload.h"

namespace rebatch {

void Evaluator::run(const Dataset& data, Slice positions, const Visit& visit) {
  const at::NoGradGuard no_gradients;
  const std::int64_t end = positions.first + positions.count;
  Loader loader(std::min<std::int64_t>(batch_, 8));
  const auto load_from = [&](std::int64_t first) {
    return loader.load(
        {first, std::min(batch_, end - first)}, [&](std::int64_t index) { return data.read(index); },
        [&](std::vector<Example> examples) {
          gather_for_upload(examples, passes_.device());
          return examples;
        });
  };
  auto next = load_from(positions.first);
  for (std::int64_t first = positions.first; first < end;) {
    const std::vector<Example> examples = next.get();
    next = load_from(first + std::ssize(examples));
    run_loaded(data, examples, first, visit);
    first += std::ssize(examples);
  }
}

void Evaluator::run_loaded(const Dataset& data, Batch examples, std::int64_t first, const Visit& visit) {
  for (int last_tries = 0; !examples.empty();) {
    const std::int64_t count = std::min<std::int64_t>(batch_, std::ssize(examples));
    const std::vector<Draw> draws = draws_at(sampler_, 0, {first, count});
    bool kept = false;
    const PassResult pass = passes_.run(
        examples.first(count),
        [&](Batch batch) {
          visit(batch, {.examples = count, .draws = draws});
          return at::Tensor();
        },
        [&](const at::Tensor& /*nothing*/) { kept = true; });
    if (kept) {
      examples = examples.subspan(count);
      first += count;
      last_tries = 0;
    } else if (count > 1) {
      batch_ = (count + 1) / 2;
      channel_.note(
          fmt::format("an allocation failed in {} on rank {}; its batch goes from {} to {}, and "
                      "training's stays",
                      task_.activity, rank_, count, batch_));
    } else {
      passes_.wait_or_give_up(++last_tries,
                              fmt::format("the {} example {}", task_.activity, data.describe(first)),
                              pass.need, task_.advice);
    }
  }
}

}  // namespace rebatch
