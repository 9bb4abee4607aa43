#include "trainers/audio/score.h"

#include <numeric>

#include "common/error.h"
#include "trainers/audio/pairs.h"
#include "trainers/audio/parallel.h"

namespace rebatch {
namespace {

std::vector<AudioPair> pairs_to_score(const fs::path& clean, const fs::path& estimate) {
  if (fs::is_directory(clean) != fs::is_directory(estimate)) {
    throw UserError("{} and {} must be two files or two folders", clean.string(), estimate.string());
  }
  if (fs::is_directory(clean)) {
    const AudioIndex references = index_audio(clean, Recheck::kFiles);
    return match_pairs(references, index_audio(estimate, Recheck::kFiles), Matching::kName);
  }
  const AudioPair pair{inspect_audio(clean), inspect_audio(estimate)};
  if (const auto problem = length_mismatch(pair)) throw UserError("{}", *problem);
  return {pair};
}

double score_pair(const AudioPair& pair) {
  const int rate = pair.clean.rate;
  const Signal clean = read_mono(pair.clean, rate, 0, pair.length_at(rate));
  if (peak(clean) == 0) throw UserError("{} is silent, so it has no SI-SNR; leave it out", pair.clean.path);
  return si_snr(clean, read_mono(pair.noisy, rate, 0, pair.length_at(rate)));
}

}  // namespace

Score score(const fs::path& clean, const fs::path& estimate) {
  const std::vector<AudioPair> pairs = pairs_to_score(clean, estimate);
  std::vector<double> scores(pairs.size());
  for_each_index(std::ssize(pairs), allowed_cores(),
                 [&](std::int64_t i) { scores[i] = score_pair(pairs[i]); });
  return {std::accumulate(scores.begin(), scores.end(), 0.0) / scores.size(), std::ssize(pairs)};
}

}  // namespace rebatch
