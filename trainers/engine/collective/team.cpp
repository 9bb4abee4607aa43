#include "trainers/engine/collective/team.h"

#include <ATen/ATen.h>

#include "trainers/engine/collective/mpi.h"

namespace rebatch {

Team::Team(const Placement& placement, Device& device, Channel& channel)
    : placement_(placement),
      device_(device),
      channel_(channel),
      scalar_(at::zeros({1}, at::TensorOptions(device.id()).dtype(at::kDouble))) {
  if (placement.world == 1) return;
  const Channel::Waiting waiting(channel);
  collective_ = device.connect([&](std::vector<std::uint8_t>& bytes) {
    if (!channel.launched()) return mpi_share(bytes);
    if (leads()) channel.send(protocol::Share{bytes});
    bytes = channel.receive<protocol::Share>().bytes;
  });
  channel.set_device_waits([this] { return collective_->is_under_way(); });
}

Team::~Team() { channel_.set_device_waits(nullptr); }

void Team::sum(const at::Tensor& values) {
  const Channel::Waiting waiting(channel_);
  if (collective_) collective_->sum(values.data_ptr<float>(), values.numel());
}

void Team::broadcast(const at::Tensor& values, int root) {
  const Channel::Waiting waiting(channel_);
  if (!collective_) return;
  collective_->broadcast(values.data_ptr<float>(), values.numel(), root);
  collective_->wait();
}

void Team::wait() {
  if (!collective_) return device_.wait();
  const Channel::Waiting waiting(channel_);
  collective_->wait();
}

std::int64_t Team::min(std::int64_t value) {
  return static_cast<std::int64_t>(reduce(static_cast<double>(value), Reduction::kMin));
}

double Team::reduce(double value, Reduction reduction) {
  if (!collective_) return value;
  const Channel::Waiting waiting(channel_);
  collective_->reduce(scalar_.fill_(value).data_ptr<double>(), 1, reduction);
  collective_->wait();
  return scalar_.item<double>();
}

}  // namespace rebatch
