target_sources(rebatch PRIVATE command.cpp view.cpp)
