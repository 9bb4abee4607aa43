add_library(stand_in_nvml MODULE stand_in_nvml.cpp)
target_include_directories(stand_in_nvml PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(stand_in_nvml PRIVATE ${CMAKE_DL_LIBS})
