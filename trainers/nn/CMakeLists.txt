add_library(rebatch_nn STATIC
  backward.cpp
  batch_norm.cpp
  convolution.cpp
  dropout.cpp
  normalise.cpp
  parameter_list.cpp
  recurrent.cpp
  rounding.cpp
)
target_link_libraries(rebatch_nn PUBLIC rebatch_engine rebatch_kernels)
rebatch_use_torch(rebatch_nn)
