#pragma once

#include <cudnn.h>

namespace rebatch::simulator {

inline const char* name_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return "fp32";
  return type == CUDNN_DATA_HALF ? "fp16" : type == CUDNN_DATA_BFLOAT16 ? "bf16" : "other";
}

}  // namespace rebatch::simulator
