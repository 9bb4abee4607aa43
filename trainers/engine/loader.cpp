#include "trainers/engine/loader.h"

#include <ATen/Parallel.h>

#include <algorithm>

extern "C" void omp_set_num_threads(int count);

namespace rebatch {

Loader::Loader(std::int64_t most_threads) {
  // Two even on one core: on a network file system a reader mostly waits.
  const std::int64_t threads = std::min<std::int64_t>(most_threads, std::max(at::get_num_threads(), 2));
  for (std::int64_t i = 0; i < threads; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Loader::post(const std::shared_ptr<Order>& order) {
  if (order->positions.count == 0) return order->finish(*order);
  const std::lock_guard lock(mutex_);
  orders_.push_back(order);
  posted_.notify_all();
}

void Loader::work(const std::stop_token& stop) {
  // An ATen operation must not start a team of threads in each loader. LibTorch sets a thread's count at its
  // first call.
  at::get_num_threads();
  omp_set_num_threads(1);
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [&] { return !orders_.empty(); });
    if (stop.stop_requested()) return;
    const std::shared_ptr<Order> order = orders_.front();
    const std::int64_t place = order->begun++;
    if (order->begun == order->positions.count) orders_.pop_front();
    lock.unlock();

    std::exception_ptr error;
    try {
      order->examples[place] = order->read(order->positions.first + place);
    } catch (...) {
      error = std::current_exception();
    }

    lock.lock();
    if (!order->error) order->error = error;
    const bool last = ++order->ended == order->positions.count;
    lock.unlock();
    if (last) order->finish(*order);
  }
}

}  // namespace rebatch
