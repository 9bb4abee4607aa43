#pragma once

#include "launcher/cause/first_cause.h"
#include "launcher/cause/script_output.h"

namespace rebatch {

// What else than its batch may have exhausted a script's memory. Each text is one clause of evidence, or
// empty.
struct Symptoms {
  Activity activity = Activity::kUnknown;
  bool activity_is_proven = false;  // by a traceback or a cut checkpoint, and not merely by the last line
  std::string leak;
  std::string loaders;
  std::string strangers;
  std::string fragmentation;
};

Symptoms find_symptoms(const Death& death, const AttemptEvidence& evidence);

enum class LoadFailure {
  kNone,
  kOfTheFileSystem,  // such as a stale file handle, which says nothing against the file
  kDamagedFile,
  kOther,
};

// Whether a script's error came while it loaded a checkpoint, by its traceback, and before any step.
LoadFailure find_load_failure(const Death& death, const AttemptEvidence& evidence);

// Of the rank that has the reason, or else of rank 0.
std::string_view output_of(const Death& death, const AttemptEvidence& evidence);

}  // namespace rebatch
