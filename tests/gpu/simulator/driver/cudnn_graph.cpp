// cuDNN's graph interface, through which LibTorch runs convolutions and attention. It is a store of
// attributes, with two engines for any graph: the first on tensor cores, the second not.
#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "tests/gpu/simulator/driver/cudnn_types.h"
#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

struct Description;
using SharedDescription = std::shared_ptr<Description>;

struct Description {
  std::map<cudnnBackendAttributeName_t, std::vector<std::int64_t>> numbers;
  std::map<cudnnBackendAttributeName_t, std::vector<SharedDescription>> parts;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  bool on_tensor_cores = true;

  // Null if it has none of them.
  const Description* part(std::initializer_list<cudnnBackendAttributeName_t> names) const {
    for (const auto name : names) {
      if (parts.contains(name)) return parts.at(name).front().get();
    }
    return nullptr;
  }

  const std::vector<std::int64_t>& sizes() const { return numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS); }

  double elements() const {
    double count = 1;
    for (const std::int64_t size : sizes()) count *= size;
    return count;
  }
};

SharedDescription& description_of(cudnnBackendDescriptor_t handle) {
  return *static_cast<SharedDescription*>(handle);
}

bool count_convolution(const Description& operation, bool on_tensor_cores) {
  const Description* weight =
      operation.part({CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW});
  if (weight == nullptr) return false;
  const Description* output = operation.part({CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY});
  const Unit unit = weight->type != CUDNN_DATA_FLOAT ? Unit::kSixteenBits
                    : on_tensor_cores                ? Unit::kTf32
                                                     : Unit::kFma;
  count_math("convolution", name_of(weight->type), unit);
  count_product(2 * output->elements() * weight->elements() / weight->sizes().front(), unit);
  // Tensor cores take channels last, so cuDNN is assumed to transpose any other layout in and out.
  if (unit != Unit::kFma && output->numbers.at(CUDNN_ATTR_TENSOR_STRIDES)[1] != 1) {
    count_launches(3);
    this_threads_work().transposed = true;
  }
  return true;
}

}  // namespace

REBATCH_DOES_NOTHING(cudnnBackendFinalize)

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, cudnnBackendDescriptor_t* handle) {
  *handle = new SharedDescription(std::make_shared<Description>());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete static_cast<SharedDescription*>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  Description& description = *description_of(handle);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (std::int64_t index = 0; index < count; ++index) {
      description.parts[name].push_back(
          description_of(static_cast<const cudnnBackendDescriptor_t*>(values)[index]));
    }
  } else if (type == CUDNN_TYPE_INT64) {
    const auto* numbers = static_cast<const std::int64_t*>(values);
    description.numbers[name].assign(numbers, numbers + count);
  } else if (name == CUDNN_ATTR_TENSOR_DATA_TYPE) {
    description.type = *static_cast<const cudnnDataType_t*>(values);
  }
  return CUDNN_STATUS_SUCCESS;
}

// A caller that wants only the count passes no room or no buffer.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room,
                                       std::int64_t* count, void* values) {
  const Description& description = *description_of(handle);
  const auto answer = [&](std::int64_t index) -> Description& {
    return *description_of(static_cast<cudnnBackendDescriptor_t*>(values)[index]);
  };
  const bool wants_values = room > 0 && values != nullptr;
  std::int64_t found = 0;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    found = wants_values ? std::min<std::int64_t>(room, 2) : 2;
    for (std::int64_t index = 0; wants_values && index < found; ++index) {
      answer(index).parts = description.parts;
      answer(index).on_tensor_cores = index == 0;
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    found = 1;
    if (wants_values) answer(0).on_tensor_cores = description.on_tensor_cores;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && description.on_tensor_cores) {
    found = 1;
    if (wants_values) *static_cast<cudnnBackendNumericalNote_t*>(values) = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  } else if ((type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_INT32) && wants_values) {
    found = 1;
    std::memset(values, 0, type == CUDNN_TYPE_INT64 ? 8 : 4);  // such as the workspace and the shared memory
  }
  if (count != nullptr) *count = found;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t) {
  const Description* engine = description_of(plan)->part({CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG});
  const Description* graph = engine->part({CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH});
  if (graph == nullptr ||
      !count_convolution(*graph->part({CUDNN_ATTR_OPERATIONGRAPH_OPS}), engine->on_tensor_cores)) {
    count_launches(1);
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace rebatch::simulator
