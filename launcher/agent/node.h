// What the coordinator can learn only on a rank's own node.
#pragma once

#include "launcher/agent/messages.h"

namespace rebatch::agent {

Port find_port();

// Empty if there is no driver, or it does not answer.
GpuSurvey survey_visible_gpus(const SurveyGpus& request);

}  // namespace rebatch::agent
