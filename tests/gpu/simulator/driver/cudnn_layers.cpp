// Those of cuDNN's calls for recurrences and batch normalisation that need a GPU. The descriptors, and the
// layout of a recurrence's weights, stay the real cuDNN's.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "tests/gpu/simulator/driver/cudnn_types.h"
#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

// Python loads cuDNN where only LibTorch sees its symbols.
template <typename Function, typename... Arguments>
void call_real_cudnn(const char* name, Arguments... arguments) {
  static void* library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
  if (reinterpret_cast<Function*>(dlsym(library, name))(arguments...) != CUDNN_STATUS_SUCCESS) {
    throw std::invalid_argument(std::string("simulated GPU: cuDNN refused ") + name);
  }
}

struct Recurrence {
  cudnnRNNAlgo_t algorithm{};
  cudnnRNNMode_t cell{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  int input = 0, hidden = 0, layers = 0, directions = 0, steps = 0, batch = 0;

  Recurrence(cudnnRNNDescriptor_t rnn, cudnnRNNDataDescriptor_t data) {
    cudnnRNNBiasMode_t bias{};
    cudnnDirectionMode_t direction{};
    cudnnRNNInputMode_t input_mode{};
    cudnnDataType_t other_type{};
    cudnnDropoutDescriptor_t dropout{};
    int other_size = 0;
    std::uint32_t flags = 0;
    call_real_cudnn<decltype(cudnnGetRNNDescriptor_v8)>(
        "cudnnGetRNNDescriptor_v8", rnn, &algorithm, &cell, &bias, &direction, &input_mode, &type,
        &other_type, &math, &input, &hidden, &other_size, &layers, &dropout, &flags);
    directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;

    static std::array<int, 1 << 16> lengths;  // not read, but cuDNN insists on writing them
    cudnnRNNDataLayout_t layout{};
    double padding = 0;
    call_real_cudnn<decltype(cudnnGetRNNDataDescriptor)>("cudnnGetRNNDataDescriptor", data, &other_type,
                                                         &layout, &steps, &batch, &other_size, lengths.size(),
                                                         lengths.data(), &padding);
  }

  int element_size() const { return type == CUDNN_DATA_FLOAT ? 4 : 2; }

  Unit unit() const {
    if (math == CUDNN_FMA_MATH) return Unit::kFma;
    return type == CUDNN_DATA_FLOAT ? Unit::kTf32 : Unit::kSixteenBits;
  }
};

// An assumption: for each layer one product over all of time, then a product and a pointwise kernel a time
// step. The weights' gradient is two products a layer.
cudnnStatus_t count_recurrence(const Recurrence& rnn, bool weights_gradient) {
  constexpr double kPersistentStepSeconds = 3e-6, kTwoKernelsSeconds = 4e-6, kCacheBytesASecond = 4e12;
  const Unit unit = rnn.unit();
  count_math("rnn", name_of(rnn.type), unit);
  const double gates = (rnn.cell == CUDNN_LSTM ? 4.0 : 3.0) * rnn.hidden;
  const double step_flops = 2 * gates * rnn.batch * rnn.hidden,
               step_bytes = gates * rnn.hidden * rnn.element_size();
  const int steps = rnn.steps * rnn.directions;
  for (int layer = 0; layer < rnn.layers; ++layer) {
    count_product(2 * gates * steps * rnn.batch * (layer == 0 ? rnn.input : rnn.directions * rnn.hidden),
                  unit);
    if (weights_gradient) {
      count_product(step_flops * steps, unit);
    } else if (rnn.algorithm != CUDNN_RNN_ALGO_STANDARD) {
      count_launches(1, step_flops * steps, rnn.steps * kPersistentStepSeconds, "persistent");
    } else {
      const double step_seconds =
          std::max(step_flops / flops_a_second(unit), step_bytes / kCacheBytesASecond);
      count_launches(2 * steps, step_flops * steps, steps * (kTwoKernelsSeconds + step_seconds),
                     name_of(unit));
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t needs_no_memory(std::size_t* size) {
  *size = 0;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

REBATCH_DOES_NOTHING(cudnnSetStream)
REBATCH_DOES_NOTHING(cudnnRestoreDropoutDescriptor)
REBATCH_IS_ONE_KERNEL(cudnnBatchNormalizationForwardTrainingEx)
REBATCH_IS_ONE_KERNEL(cudnnBatchNormalizationForwardInference)
REBATCH_IS_ONE_KERNEL(cudnnBatchNormalizationBackwardEx)

extern "C" {

// Zeros satisfy the real calls that take a handle and need no GPU.
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = static_cast<cudnnHandle_t>(std::calloc(1, 1 << 16));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t* stream) {
  *stream = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

// The state of the dropout between a recurrence's layers is just a seed.
cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t, std::size_t* size) {
  *size = sizeof(std::uint64_t);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float, void* state,
                                        std::size_t, unsigned long long seed) {
  if (state != nullptr) cudaMemcpyAsync(state, &seed, sizeof seed, cudaMemcpyHostToDevice, nullptr);
  return CUDNN_STATUS_SUCCESS;
}

// A guess: the real call needs a GPU.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t descriptor, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t data, std::size_t* workspace,
                                        std::size_t* reserve) {
  const Recurrence rnn(descriptor, data);
  *workspace = std::size_t{6} * rnn.steps * rnn.batch * rnn.hidden * rnn.directions * rnn.element_size();
  if (reserve != nullptr) *reserve = *workspace * rnn.layers;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t,
                              const std::int32_t*, cudnnRNNDataDescriptor_t data, const void*,
                              cudnnRNNDataDescriptor_t, void*, cudnnTensorDescriptor_t, const void*, void*,
                              cudnnTensorDescriptor_t, const void*, void*, std::size_t, const void*,
                              std::size_t, void*, std::size_t, void*) {
  return count_recurrence({rnn, data}, false);
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t, cudnnRNNDescriptor_t rnn, const std::int32_t*,
                                      cudnnRNNDataDescriptor_t data, const void*, const void*,
                                      cudnnRNNDataDescriptor_t, void*, cudnnTensorDescriptor_t, const void*,
                                      const void*, void*, cudnnTensorDescriptor_t, const void*, const void*,
                                      void*, std::size_t, const void*, std::size_t, void*, std::size_t,
                                      void*) {
  return count_recurrence({rnn, data}, false);
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t, cudnnRNNDescriptor_t rnn, cudnnWgradMode_t,
                                         const std::int32_t*, cudnnRNNDataDescriptor_t data, const void*,
                                         cudnnTensorDescriptor_t, const void*, cudnnRNNDataDescriptor_t,
                                         const void*, std::size_t, void*, std::size_t, void*, std::size_t,
                                         void*) {
  return count_recurrence({rnn, data}, true);
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnActivationDescriptor_t,
    std::size_t* size) {
  return needs_no_memory(size);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnActivationDescriptor_t, std::size_t* size) {
  return needs_no_memory(size);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t,
                                                                   cudnnActivationDescriptor_t,
                                                                   cudnnTensorDescriptor_t,
                                                                   std::size_t* size) {
  return needs_no_memory(size);
}

}  // extern "C"
}  // namespace rebatch::simulator
