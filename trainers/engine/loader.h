#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "common/job/batch_plan.h"
#include "trainers/engine/model.h"

namespace rebatch {

// Reads batches on background threads, in the order in which they were asked for. A thread that finds no
// example left in one batch starts on the next. What has not been begun when the loader goes is dropped.
class Loader {
 public:
  // It takes as many threads as the rank has cores, up to `most_threads`.
  explicit Loader(std::int64_t most_threads);

  // `read` gives the example at a position. The thread that reads the last one hands them all to `finish`.
  // An error comes out of the future.
  template <typename Finish>
  auto load(Slice positions, std::function<Example(std::int64_t)> read, Finish finish) {
    const auto order = std::make_shared<Order>(positions, std::move(read));
    std::packaged_task<std::invoke_result_t<Finish, std::vector<Example>>(Order&)> task(
        [finish](Order& done) {
          if (done.error) std::rethrow_exception(done.error);
          return finish(std::move(done.examples));
        });
    auto result = task.get_future();
    order->finish = std::packaged_task<void(Order&)>(std::move(task));
    post(order);
    return result;
  }

 private:
  struct Order {
    Order(Slice slice, std::function<Example(std::int64_t)> reader)
        : positions(slice), read(std::move(reader)), examples(slice.count) {}

    Slice positions;
    std::function<Example(std::int64_t)> read;
    std::packaged_task<void(Order&)> finish;
    std::vector<Example> examples;
    std::int64_t begun = 0;
    std::int64_t ended = 0;
    std::exception_ptr error;
  };

  void post(const std::shared_ptr<Order>& order);
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::shared_ptr<Order>> orders_;  // with examples that no thread has begun
  std::vector<std::jthread> threads_;
};

}  // namespace rebatch
