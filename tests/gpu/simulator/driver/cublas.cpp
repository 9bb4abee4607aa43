// cuBLAS and cuFFT carry a CUDA runtime of their own, so their entry points are replaced. They only count.
#include <cublasLt.h>
#include <cufftXt.h>

#include <atomic>

#include "tests/gpu/simulator/driver/driver.h"

struct cublasContext {
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointers = CUBLAS_POINTER_MODE_HOST;
};

namespace rebatch::simulator {
namespace {

struct MatrixLayout {
  cudaDataType type;
  std::uint64_t rows, columns;
  int batch = 1;
};

struct Matmul {
  cublasComputeType_t compute;
  int transposes_a = 0;
};

MatrixLayout& layout_of(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<MatrixLayout*>(handle); }
Matmul& matmul_of(cublasLtMatmulDesc_t handle) { return *reinterpret_cast<Matmul*>(handle); }

bool allows_tf32(cublasHandle_t handle) {
  return (handle->math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_TF32_TENSOR_OP_MATH;
}

cublasStatus_t multiply(double m, double n, double k, double batch, cudaDataType type, bool tf32) {
  const bool narrow = type == CUDA_R_16F || type == CUDA_R_16BF;
  const Unit unit = narrow ? Unit::kSixteenBits : tf32 && type == CUDA_R_32F ? Unit::kTf32 : Unit::kFma;
  const char* name = type == CUDA_R_16F    ? "fp16"
                     : type == CUDA_R_16BF ? "bf16"
                     : type == CUDA_R_32F  ? "fp32"
                                           : "other";
  count_math("product", name, unit);
  count_product(2 * m * n * k * batch, unit);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

REBATCH_DOES_NOTHING(cublasDestroy_v2)
REBATCH_DOES_NOTHING(cublasSetStream_v2)
REBATCH_DOES_NOTHING(cublasSetWorkspace_v2)
REBATCH_DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
REBATCH_DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
REBATCH_DOES_NOTHING(cufftDestroy)
REBATCH_DOES_NOTHING(cufftSetAutoAllocation)
REBATCH_DOES_NOTHING(cufftSetStream)
REBATCH_DOES_NOTHING(cufftSetWorkArea)
REBATCH_IS_ONE_KERNEL(cublasDotEx)
REBATCH_IS_ONE_KERNEL(cublasSdot_v2)
REBATCH_IS_ONE_KERNEL(cublasSgemv_v2)
REBATCH_IS_ONE_KERNEL(cublasDdot_v2)
REBATCH_IS_ONE_KERNEL(cublasDgemv_v2)
REBATCH_IS_ONE_KERNEL(cublasDgemm_v2)
REBATCH_IS_ONE_KERNEL(cublasDgemmStridedBatched)
REBATCH_IS_ONE_KERNEL(cufftXtExec)

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  *math = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t pointers) {
  handle->pointers = pointers;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t* pointers) {
  *pointers = handle->pointers;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                              int k, const float*, const float*, int, const float*, int, const float*, float*,
                              int) {
  return multiply(m, n, k, 1, CUDA_R_32F, allows_tf32(handle));
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                                         int n, int k, const float*, const float*, int, long long,
                                         const float*, int, long long, const float*, float*, int, long long,
                                         int batch) {
  return multiply(m, n, k, batch, CUDA_R_32F, allows_tf32(handle));
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                            const void*, const void*, cudaDataType type, int, const void*, cudaDataType, int,
                            const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t) {
  return multiply(m, n, k, 1, type, allows_tf32(handle));
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                                          int n, int k, const void*, const void*, cudaDataType type, int,
                                          long long, const void*, cudaDataType, int, long long, const void*,
                                          void*, cudaDataType, int, long long, int batch, cublasComputeType_t,
                                          cublasGemmAlgo_t) {
  return multiply(m, n, k, batch, type, allows_tf32(handle));
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType) {
  *handle = reinterpret_cast<cublasLtMatmulDesc_t>(new Matmul{compute});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  delete &matmul_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name, const void* value,
                                              std::size_t) {
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) matmul_of(handle).transposes_a = *static_cast<const int*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns, std::int64_t) {
  *handle = reinterpret_cast<cublasLtMatrixLayout_t>(new MatrixLayout{type, rows, columns});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  delete &layout_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name, const void* value,
                                                std::size_t) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) layout_of(handle).batch = *static_cast<const int*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  static cublasLtMatmulPreferenceOpaque_t ignored;
  *handle = &ignored;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t matmul, const void*, const void*,
                              cublasLtMatrixLayout_t a, const void*, cublasLtMatrixLayout_t, const void*,
                              const void*, cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t result,
                              const cublasLtMatmulAlgo_t*, void*, std::size_t, cudaStream_t) {
  const MatrixLayout &left = layout_of(a), &out = layout_of(result);
  return multiply(out.rows, out.columns, matmul_of(matmul).transposes_a != 0 ? left.rows : left.columns,
                  out.batch, left.type, matmul_of(matmul).compute == CUBLAS_COMPUTE_32F_FAST_TF32);
}

cufftResult cufftCreate(cufftHandle* plan) {
  static std::atomic<int> plans;
  *plan = ++plans;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtMakePlanMany(cufftHandle, int, long long*, long long*, long long, long long, cudaDataType,
                                long long*, long long, long long, cudaDataType, long long,
                                std::size_t* workspace, cudaDataType) {
  *workspace = 0;
  return CUFFT_SUCCESS;
}

}  // extern "C"
}  // namespace rebatch::simulator
