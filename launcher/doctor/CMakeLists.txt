target_sources(rebatch_launcher PRIVATE
  gather_cluster.cpp gather_node.cpp gpu_trial.cpp judge_cluster.cpp judge_node.cpp trial.cpp variables.cpp)
target_sources(rebatch PRIVATE command.cpp)
