#pragma once

#include "launcher/diagnosis/first_cause.h"
#include "launcher/diagnosis/script_output.h"

namespace rebatch {

// What else than its batch may have exhausted a script's memory. Each text is one clause of evidence, or
// empty.
struct Symptoms {
  Activity activity = Activity::kUnknown;
  bool from_traceback = false;  // and not merely from the last line
  std::string leak;
  std::string loaders;
  std::string strangers;
  std::string fragmentation;
};

Symptoms find_symptoms(const Death& death, const AttemptEvidence& evidence);

// Of the rank that has the reason, or else of rank 0.
std::string_view output_of(const Death& death, const AttemptEvidence& evidence);

}  // namespace rebatch
