find_package(fmt REQUIRED)

# What the plugin may use too: it needs no library but fmt.
add_library(rebatch_common STATIC
  cause.cpp
  cgroup.cpp
  environment.cpp
  files.cpp
  size.cpp
)
target_include_directories(rebatch_common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rebatch_common PUBLIC fmt::fmt ${CMAKE_DL_LIBS})

if(REBATCH_LAUNCHER OR REBATCH_TRAINERS)
  add_subdirectory(job)
endif()
