#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

namespace rebatch {

// A point in a GPU's default stream. Any thread may ask about it.
class StreamMark {
 public:
  explicit StreamMark(c10::DeviceIndex index) : index_(index) {
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }
  StreamMark(const StreamMark&) = delete;
  StreamMark& operator=(const StreamMark&) = delete;
  ~StreamMark() { std::ignore = cudaEventDestroy(event_); }

  void move_to_end() { C10_CUDA_CHECK(cudaEventRecord(event_, c10::cuda::getDefaultCUDAStream(index_))); }
  void hold_back(cudaStream_t stream) const { C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event_)); }
  // An error is for the step's thread to find.
  bool is_ahead() const {
    return cudaSetDevice(index_) == cudaSuccess && cudaEventQuery(event_) == cudaErrorNotReady;
  }

 private:
  c10::DeviceIndex index_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace rebatch
