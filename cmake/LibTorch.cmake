# Finds LibTorch without its own CMake package, which wants nvcc even for a program with no CUDA source.
# Gives the target libtorch::cpu and, where the headers for it are there, libtorch::cuda and nccl::*.

set(REBATCH_TORCH_ROOT "" CACHE PATH "Folder with LibTorch's include/ and lib/; by default, Python's torch")
if(NOT REBATCH_TORCH_ROOT)
  find_program(REBATCH_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
  execute_process(
    COMMAND ${REBATCH_PYTHON} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE REBATCH_TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${REBATCH_TORCH_ROOT}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "No LibTorch: install torch for python3, set REBATCH_TORCH_ROOT, or pass -DREBATCH_TRAINERS=OFF")
endif()
set(torch_lib ${REBATCH_TORCH_ROOT}/lib)

# Such as 2.11.0+cu130. Python's torch has the first of these files, and LibTorch's archive the second.
set(REBATCH_TORCH_VERSION_SED "s/^__version__ = .(.*).$/\\1/; /^[0-9]/p")
execute_process(COMMAND sed -En "${REBATCH_TORCH_VERSION_SED}" version.py build-version
  WORKING_DIRECTORY ${REBATCH_TORCH_ROOT} OUTPUT_VARIABLE torch_version OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(REBATCH_TORCH_VERSION "${torch_version}" CACHE INTERNAL "")

# Another CUDA's runtime may be on the machine too, so torch says which one it needs.
set(cudart_name libcudart.so)
if(EXISTS ${torch_lib}/libc10_cuda.so)
  file(STRINGS ${torch_lib}/libc10_cuda.so cudart_name REGEX "^libcudart.*\\.so\\.[0-9]+$" LIMIT_COUNT 1)
endif()

add_library(libtorch::cpu INTERFACE IMPORTED GLOBAL)
target_include_directories(libtorch::cpu INTERFACE
  ${REBATCH_TORCH_ROOT}/include ${REBATCH_TORCH_ROOT}/include/torch/csrc/api/include)
# LibTorch's headers include a copy of fmt, which hides the system's and comes with no library.
target_compile_definitions(libtorch::cpu INTERFACE FMT_HEADER_ONLY)
target_link_libraries(libtorch::cpu INTERFACE ${torch_lib}/libtorch_cpu.so ${torch_lib}/libc10.so)

# The wheel's own CUDA libraries come first: one process must hold one NCCL.
cmake_path(SET wheels NORMALIZE ${REBATCH_TORCH_ROOT}/../nvidia)
set(cuda_roots ${wheels}/cu13 ${wheels}/cuda_runtime ${wheels}/cuda_nvcc ${wheels}/cuda_cccl ${wheels}/nccl ${wheels}/nvtx
    ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{NCCL_HOME} /usr/local/cuda)
find_path(REBATCH_CUDA_INCLUDE cuda_runtime.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(REBATCH_CRT_INCLUDE crt/host_config.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(REBATCH_CCCL_INCLUDE nv/target HINTS ${cuda_roots} PATH_SUFFIXES include include/cccl)
find_path(REBATCH_NCCL_INCLUDE nccl.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(REBATCH_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_library(REBATCH_CUDART NAMES ${cudart_name} HINTS ${REBATCH_TORCH_ROOT} ${cuda_roots} PATH_SUFFIXES lib lib64)
find_library(REBATCH_NCCL NAMES libnccl.so.2 HINTS ${cuda_roots} PATH_SUFFIXES lib lib64)

set(missing_for_cuda)
foreach(part CUDA_INCLUDE CRT_INCLUDE CCCL_INCLUDE NCCL_INCLUDE NVTX_INCLUDE CUDART NCCL)
  if(NOT REBATCH_${part})
    list(APPEND missing_for_cuda REBATCH_${part})
  endif()
endforeach()
if(NOT EXISTS ${torch_lib}/libtorch_cuda.so)
  list(APPEND missing_for_cuda libtorch_cuda.so)
endif()
if(missing_for_cuda)
  option(REBATCH_CUDA "Build the GPU path" OFF)
  if(REBATCH_CUDA)
    message(FATAL_ERROR "REBATCH_CUDA is on, but these were not found: ${missing_for_cuda}")
  endif()
  message(STATUS "Building for the CPU only; not found: ${missing_for_cuda}")
else()
  option(REBATCH_CUDA "Build the GPU path" ON)
  add_library(nccl::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(nccl::headers INTERFACE
    ${REBATCH_NCCL_INCLUDE} ${REBATCH_CUDA_INCLUDE} ${REBATCH_CRT_INCLUDE} ${REBATCH_CCCL_INCLUDE})
  add_library(libtorch::cuda INTERFACE IMPORTED GLOBAL)
  target_include_directories(libtorch::cuda INTERFACE ${REBATCH_NVTX_INCLUDE})
  # Nothing names a symbol of torch_cuda: its kernels register themselves.
  target_link_libraries(libtorch::cuda INTERFACE libtorch::cpu nccl::headers
    -Wl,--push-state,--no-as-needed ${torch_lib}/libtorch_cuda.so -Wl,--pop-state
    ${torch_lib}/libc10_cuda.so ${REBATCH_CUDART} ${REBATCH_NCCL})
endif()

# ATen's header is parsed once for all targets that call this.
function(rebatch_use_torch target)
  target_link_libraries(${target} PUBLIC libtorch::cpu)
  if(target STREQUAL rebatch_engine)
    target_precompile_headers(${target} PRIVATE <ATen/ATen.h> <fmt/format.h> <nlohmann/json.hpp>)
  else()
    target_precompile_headers(${target} REUSE_FROM rebatch_engine)
  endif()
  # GCC refuses a library's precompiled header under -fPIE.
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()

# For a target with `#pragma omp simd` loops (trainers/kernels/simd.h).
function(rebatch_vectorise target)
  target_compile_options(${target} PRIVATE -fopenmp-simd -fno-trapping-math $<$<CONFIG:Release>:-O3>)
endfunction()
