#include "trainers/nn/dropout.h"

#include <ATen/ATen.h>

#include <cmath>

#include "trainers/kernels/support.h"
#include "trainers/nn/upload.h"

namespace rebatch {
namespace {

// Each value takes 16 bits of its example's stream, and is kept if they reach the threshold.
constexpr int kBits = 16;
constexpr std::int64_t kLevels = 1 << kBits;
constexpr std::int64_t kValuesInWord = 64 / kBits;

void draw_value_by_value(const at::Tensor& mask, std::vector<Random>& streams, std::int64_t threshold) {
  bool* kept = mask.data_ptr<bool>();
  const std::int64_t count = mask.size(1);
  for (Random& random : streams) {
    std::uint64_t bits = 0;
    for (std::int64_t i = 0; i < count; ++i, bits >>= kBits) {
      if (i % kValuesInWord == 0) bits = random.bits();
      *kept++ = static_cast<std::int64_t>(bits % kLevels) >= threshold;
    }
  }
}

// The same bits from whole tensors, so that a GPU makes its own masks. ATen's arithmetic is signed: products
// wrap round as unsigned ones do, but a shift brings in the sign, and a comparison needs the top bit turned.
void draw_all_at_once(at::Tensor mask, const std::vector<Random>& streams, std::int64_t threshold) {
  const auto as_signed = [](std::uint64_t bits) { return static_cast<std::int64_t>(bits); };
  std::vector<std::int64_t> states(streams.size());
  std::ranges::transform(streams, states.begin(),
                         [&](const Random& each) { return as_signed(each.state()); });
  const at::Tensor places =
      at::arange(1, kernels::divide_up(mask.size(1), kValuesInWord) + 1, mask.options().dtype(at::kLong));
  const at::Tensor words =
      upload(states, mask.device()).unsqueeze(1) + places.mul_(as_signed(Random::kGamma));
  for (std::size_t round = 0; round < std::size(Random::kShifts); ++round) {
    const int shift = Random::kShifts[round];
    words.bitwise_xor_(words.bitwise_right_shift(shift).bitwise_and_(as_signed(~0ULL >> shift)));
    if (round < std::size(Random::kFactors)) words.mul_(as_signed(Random::kFactors[round]));
  }
  const at::Tensor levels = words.bitwise_xor_(as_signed(0x8000'8000'8000'8000)).view(at::kShort);
  at::gt_out(mask, levels.narrow(1, 0, mask.size(1)), threshold - 1 - kLevels / 2);
}

}  // namespace

at::Tensor dropout_mask(std::span<const Draw> draws, at::IntArrayRef shape, double rate,
                        std::uint64_t purpose, std::uint64_t index, at::Device device) {
  const std::int64_t threshold = std::llround(rate * kLevels);
  std::vector<Random> streams;
  streams.reserve(draws.size());
  for (const Draw& draw : draws) streams.push_back({draw.random(purpose).bits(), index});

  const at::Tensor mask =
      at::empty({std::ssize(draws), c10::multiply_integers(shape)}, at::device(device).dtype(at::kBool));
  if (threshold == 0) {
    mask.fill_(true);
  } else if (kernels::serves(mask)) {
    draw_value_by_value(mask, streams, threshold);
  } else {
    draw_all_at_once(mask, streams, threshold);
  }
  std::vector<std::int64_t> sizes{std::ssize(draws)};
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  return mask.view(sizes);
}

at::Tensor dropout(const at::Tensor& input, const Context& context, double rate, std::uint64_t purpose,
                   std::uint64_t index) {
  if (rate == 0) return input;
  TORCH_CHECK(input.size(0) == std::ssize(context.draws), "dropout takes one example for each draw");
  const at::Tensor mask =
      dropout_mask(context.draws, input.sizes().slice(1), rate, purpose, index, input.device());
  return input.mul(mask).mul_(rate < 1 ? 1 / (1 - rate) : 0);
}

}  // namespace rebatch
