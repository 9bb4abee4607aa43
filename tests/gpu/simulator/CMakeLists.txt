# The simulated GPU of docs/simulated-gpu.md.
find_package(nlohmann_json REQUIRED)
find_path(REBATCH_CUDNN_INCLUDE cudnn.h HINTS ${REBATCH_NCCL_INCLUDE}/../../cudnn/include)
if(NOT REBATCH_CUDNN_INCLUDE OR NOT REBATCH_CUDART MATCHES "\\.13$")
  message(STATUS "No simulated GPU: it needs torch's wheels for CUDA 13")
  return()
endif()

# LibTorch opens libcuda.so.1 by name, and finds that it is loaded already.
file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp)
add_library(simulated_driver SHARED ${sources})
target_include_directories(simulated_driver PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(simulated_driver SYSTEM PRIVATE ${REBATCH_CUDNN_INCLUDE})
target_link_libraries(simulated_driver PUBLIC nccl::headers
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(simulated_driver PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(simulated_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(GLOB sources CONFIGURE_DEPENDS operators/*.cpp)
add_library(simulated_operators MODULE ${sources})
target_link_libraries(simulated_operators PRIVATE simulated_driver libtorch::cuda)

# A folder of their own keeps this libcuda off every other program's search path.
set_target_properties(simulated_driver simulated_operators PROPERTIES
  UNITY_BUILD_BATCH_SIZE 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/simulator)
target_compile_options(simulated_driver PRIVATE -O1)
target_compile_options(simulated_operators PRIVATE -Og)

add_custom_target(gpu_simulator)
add_dependencies(gpu_simulator simulated_driver simulated_operators stand_in_nvml)
