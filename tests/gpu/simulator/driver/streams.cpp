// Streams and events. Work on an idle stream is done at once. Only a collective takes time; what comes behind
// one is queued for a thread of that stream's own, and the host goes on, as it would with a GPU.
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {

struct Stream {
  int gpu = 0, priority = 0;
  std::deque<std::function<void()>> tasks;
  std::atomic<std::uint64_t> queued, finished;
  std::condition_variable changed;
  bool has_thread = false;
};

namespace {

struct Streams {
  std::mutex mutex;
  std::list<Stream> all;
  std::map<int, Stream*> defaults;

  Stream& add(int gpu) {
    all.emplace_back().gpu = gpu;
    return all.back();
  }
};

// A place in a stream's queue.
struct Mark {
  Stream* stream = nullptr;
  std::uint64_t tasks = 0;

  bool is_reached() const { return stream == nullptr || stream->finished >= tasks; }

  void wait() const {
    if (is_reached()) return;
    std::unique_lock lock(lasting<Streams>().mutex);
    stream->changed.wait(lock, [&] { return is_reached(); });
  }
};

Mark end_of(Stream& stream) { return {&stream, stream.queued}; }
Mark& mark_of(cudaEvent_t event) { return *reinterpret_cast<Mark*>(event); }

[[noreturn]] void work_through(Stream& stream) {
  pthread_setname_np(pthread_self(), "simulated-gpu");
  std::unique_lock lock(lasting<Streams>().mutex);
  for (;;) {
    stream.changed.wait(lock, [&] { return !stream.tasks.empty(); });
    std::function<void()> task = std::move(stream.tasks.front());
    stream.tasks.pop_front();
    lock.unlock();
    try {
      task();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "simulated GPU: a kernel failed: %s\n", error.what());
      break_context();
    }
    task = nullptr;
    lock.lock();
    ++stream.finished;
    stream.changed.notify_all();
  }
}

}  // namespace

Stream& stream_of(cudaStream_t handle, int gpu) {
  constexpr std::uintptr_t kLastDefaultHandle = 2;  // null, the legacy stream and the thread's
  if (reinterpret_cast<std::uintptr_t>(handle) > kLastDefaultHandle)
    return *reinterpret_cast<Stream*>(handle);
  auto& streams = lasting<Streams>();
  const std::lock_guard lock(streams.mutex);
  Stream*& stream = streams.defaults[gpu];
  if (stream == nullptr) stream = &streams.add(gpu);
  return *stream;
}

bool is_idle(Stream& stream) { return end_of(stream).is_reached(); }

void in_background(Stream& stream, std::function<void()> task) {
  const std::lock_guard lock(lasting<Streams>().mutex);
  stream.tasks.push_back(std::move(task));
  ++stream.queued;
  if (!std::exchange(stream.has_thread, true)) std::thread(work_through, std::ref(stream)).detach();
  stream.changed.notify_all();
}

void in_order(Stream& stream, std::function<void()> task) {
  if (is_idle(stream)) return task();
  in_background(stream, std::move(task));
}

void wait_until_idle(Stream& stream) { end_of(stream).wait(); }

void wait_until_idle(int gpu) {
  auto& streams = lasting<Streams>();
  std::vector<Mark> ends;
  std::unique_lock lock(streams.mutex);
  for (Stream& stream : streams.all) {
    if (stream.gpu == gpu) ends.push_back(end_of(stream));
  }
  lock.unlock();
  for (const Mark& end : ends) end.wait();
}

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned, int priority) {
  if (const cudaError_t error = enter_context()) return error;
  auto& streams = lasting<Streams>();
  const std::lock_guard lock(streams.mutex);
  Stream& stream = streams.add(current_gpu());
  stream.priority = priority;
  *handle = reinterpret_cast<cudaStream_t>(&stream);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithPriority(handle, 0, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  *priority = stream_of(handle, current_gpu()).priority;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  wait_until_idle(stream_of(handle, current_gpu()));
  count_wait();
  return enter_context();
}

cudaError_t cudaDeviceSynchronize() {
  wait_until_idle(current_gpu());
  count_wait();
  return enter_context();
}

// A program that asks would have had to ask again and again, so this is a wait too.
cudaError_t cudaStreamQuery(cudaStream_t handle) {
  if (const cudaError_t error = enter_context()) return error;
  count_wait();
  return is_idle(stream_of(handle, current_gpu())) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  if (const Mark mark = mark_of(event); !mark.is_reached()) {
    in_background(stream_of(handle, current_gpu()), [mark] { mark.wait(); });
  }
  return enter_context();
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  in_background(stream_of(handle, current_gpu()), [=] { function(data); });
  return enter_context();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  if (const cudaError_t error = enter_context()) return error;
  *event = reinterpret_cast<cudaEvent_t>(new Mark);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &mark_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  mark_of(event) = end_of(stream_of(handle, current_gpu()));
  return enter_context();
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned) {
  return cudaEventRecord(event, handle);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (const cudaError_t error = sticky_error()) return error;
  return mark_of(event).is_reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Mark(mark_of(event)).wait();
  count_wait();
  return sticky_error();
}

// Kernels take no time here.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 0;
  return mark_of(start).is_reached() && mark_of(end).is_reached() ? cudaSuccess : fail(cudaErrorNotReady);
}

// Graphs are not simulated, so no stream is ever being captured.
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  return fail(cudaErrorNotSupported);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, std::size_t*) {
  return cudaStreamIsCapturing(handle, status);
}

}  // extern "C"
}  // namespace rebatch::simulator
