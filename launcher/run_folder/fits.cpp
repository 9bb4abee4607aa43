#include "launcher/run_folder/fits.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "common/environment.h"

namespace rebatch {
namespace {

fs::path fit_file(const std::string& key) { return cache_folder() / "fits" / (key + ".json"); }

}  // namespace

std::string resources_key(const Json& everything) {
  const std::string text = json_line(everything);
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::optional<Sizes> recall_fit(const std::string& key) {
  try {
    const Json fit = Json::parse(read_file(fit_file(key)).value_or(""));
    const Sizes sizes{fit.at("micro"), fit.at("ceiling"), fit.at("eval"), fit.value("workers", 0)};
    if (sizes.micro > 0 && sizes.ceiling >= sizes.micro && sizes.eval > 0 && sizes.workers >= 0) return sizes;
  } catch (const Json::exception&) {
    // Nothing was remembered.
  }
  return std::nullopt;
}

void remember_fit(const std::string& key, const Sizes& sizes) {
  try {
    fs::create_directories(fit_file(key).parent_path());
    replace_file(fit_file(key),
                 json_line({{"micro", sizes.micro},
                            {"ceiling", sizes.ceiling},
                            {"eval", sizes.eval},
                            {"workers", sizes.workers}}),
                 Sync::kNo);
  } catch (const std::system_error&) {
    // The next run finds the size again.
  }
}

}  // namespace rebatch
