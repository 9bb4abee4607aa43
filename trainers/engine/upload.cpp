#include "trainers/engine/upload.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace rebatch {
namespace {

// Vectorised kernels want their inputs to start at such a multiple.
Bytes padded_size(const at::Tensor& tensor) {
  constexpr Bytes kUnit = 64;
  return (static_cast<Bytes>(tensor.nbytes()) + kUnit - 1) / kUnit * kUnit;
}

Bytes padded_size(Batch batch) {
  Bytes size = 0;
  for (const Example& example : batch) {
    for (const at::Tensor& tensor : example) size += padded_size(tensor);
  }
  return size;
}

// Tensors like the batch's, one after another in `block`. They are no views of it, so that a model may change
// one in place after autograd has kept another.
std::vector<Example> laid_out(Batch batch, const at::Tensor& block) {
  std::vector<Example> placed(batch.begin(), batch.end());
  Bytes offset = 0;
  for (Example& example : placed) {
    for (at::Tensor& tensor : example) {
      tensor = at::empty({0}, tensor.options().device(block.device()))
                   .set_(block.storage(), offset / tensor.element_size(), tensor.sizes());
      offset += padded_size(tensor);
    }
  }
  return placed;
}

}  // namespace

void gather_for_upload(std::vector<Example>& examples, const Device& device) {
  if (device.id().is_cpu() || examples.empty()) return;
  std::vector<Example> gathered = laid_out(examples, device.transfer_buffer(padded_size(examples)));
  for (std::size_t i = 0; i < examples.size(); ++i) {
    for (std::size_t part = 0; part < examples[i].size(); ++part) gathered[i][part].copy_(examples[i][part]);
  }
  examples = std::move(gathered);
}

std::vector<Example> upload(Batch batch, at::Device device) {
  const auto filled =
      std::find_if(batch.begin(), batch.end(), [](const Example& example) { return !example.empty(); });
  if (device.is_cpu() || filled == batch.end()) return {batch.begin(), batch.end()};
  const at::Tensor& first = filled->front();
  const at::Tensor bytes =
      at::empty({0}, at::kByte)
          .set_(first.storage(), first.storage_offset() * first.element_size(), {padded_size(batch)});
  return laid_out(batch, bytes.to(device, /*non_blocking=*/true));
}

}  // namespace rebatch
