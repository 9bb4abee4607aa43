// What fitted for a job, kept in the user's cache for its next run in another folder.
#pragma once

#include "launcher/run_folder/history.h"

namespace rebatch {

// A short name for all that decides what fits.
std::string resources_key(const Json& everything);

std::optional<Sizes> recall_fit(const std::string& key);
// A cache that cannot be written is no error.
void remember_fit(const std::string& key, const Sizes& sizes);

}  // namespace rebatch
