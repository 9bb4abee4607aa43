#include "launcher/workload/workload.h"

namespace rebatch {

std::map<std::string, std::string> rank_environment(const AttemptPlan& plan, const RankPlace& place) {
  std::map<std::string, std::string> environment;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, std::int64_t>>{
           {"RANK", place.agent.rank},
           {"WORLD_SIZE", plan.batch.world},
           {"LOCAL_RANK", place.local_rank},
           {"LOCAL_WORLD_SIZE", place.local_world},
           {"GROUP_RANK", place.node},
           {"GROUP_WORLD_SIZE", plan.nodes},
           {"REBATCH_MICRO_BATCH", plan.sizes.micro},
           {"REBATCH_ACCUMULATE", plan.batch.accumulation(plan.sizes.micro)},
           {"REBATCH_ATTEMPT", plan.number}}) {
    environment[name] = std::to_string(value);
  }
  return environment;
}

}  // namespace rebatch
