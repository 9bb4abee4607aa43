target_sources(rebatch_launcher PRIVATE flags.cpp guest.cpp node.cpp notice.cpp options.cpp workload.cpp)
target_sources(rebatch PRIVATE command.cpp)
