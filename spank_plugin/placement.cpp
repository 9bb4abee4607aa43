#include "spank_plugin/placement.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "common/error.h"

namespace rebatch::plugin {
namespace {

// A candidate, and what the step would take of it.
struct Offer : Candidate {
  Bytes ceiling = 0;
  bool held = false;
  bool covered = false;  // the job has reserved that much here already

  bool could_fit() const { return covered || gpu.bytes <= ceiling; }
  bool fits_now() const { return covered || gpu.bytes <= std::min(room, ceiling); }
};

Offer make_offer(const Candidate& candidate, const Reservation& held, const Need& need,
                 const Settings& settings) {
  Offer offer{candidate};
  const Bytes capacity = offer.gpu.capacity;
  const Bytes in_shards =
      settings.shard_size * need.grant.shards / std::max<Bytes>(1, need.grant.devices.size());
  offer.ceiling = std::min({capacity, settings.max_share.of(capacity), in_shards > 0 ? in_shards : capacity});

  const ReservedGpu* own = held.find(offer.gpu.uuid);
  if (need.share) {
    offer.gpu.bytes = need.share->of(capacity);
  } else if (own != nullptr) {
    offer.gpu.bytes = own->bytes;
  } else {
    const Bytes by_default = in_shards > 0 ? in_shards : settings.default_share.of(capacity);
    offer.gpu.bytes = std::max(kMiB, std::min(by_default, offer.ceiling));
  }
  offer.held = own != nullptr;
  offer.covered = offer.held && offer.gpu.bytes <= own->bytes;
  return offer;
}

std::string describe_need(const Need& need, const std::vector<Offer>& offers) {
  const std::string size = need.share ? need.share->text() : format_size(offers.front().gpu.bytes);
  return fmt::format("{} on {} GPU{}", size, need.gpus, need.gpus == 1 ? "" : "s");
}

template <typename Describe>
std::string describe_each(const std::vector<Offer>& offers, Describe describe) {
  std::vector<std::string> texts(offers.size());
  std::transform(offers.begin(), offers.end(), texts.begin(), describe);
  return fmt::format("{}", fmt::join(texts, ", "));
}

[[noreturn]] void refuse_for_good(const Need& need, const std::vector<Offer>& offers) {
  throw UserError(
      "{} can never fit: the most that this job may reserve on each is {}; lower --rebatch-gpu-mem{}",
      describe_need(need, offers),
      describe_each(offers, [](const Offer& offer) { return format_size(offer.ceiling); }),
      need.grant.shards > 0 ? " or ask for more shards" : "");
}

[[noreturn]] void refuse_for_now(const Need& need, const std::vector<Offer>& offers) {
  const auto room = [](const Offer& offer) {
    std::string left = format_size(std::max<Bytes>(0, offer.room));
    if (offer.foreign == 0) return left;
    return fmt::format("{} ({} is held outside any reservation)", left, format_size(offer.foreign));
  };
  throw Busy(
      fmt::format("no room now for {}: free to reserve on each is {}; try later, or lower --rebatch-gpu-mem",
                  describe_need(need, offers), describe_each(offers, room)));
}

}  // namespace

Candidate weigh(const Gpu& gpu, const GpuUse& use, const std::vector<Reservation>& others, Bytes headroom) {
  const Bytes usable = gpu.total - gpu.system;
  Candidate candidate{.gpu = {.uuid = gpu.uuid,
                              .total = gpu.total,
                              .capacity = std::max<Bytes>(0, usable - headroom),
                              .takes_limits = gpu.takes_limits},
                      .room = usable - std::max(headroom, use.foreign),
                      .foreign = use.foreign};
  for (const auto& other : others) {
    if (const auto* own = other.find(gpu.uuid))
      candidate.room -= std::max(own->bytes, use.by_job.at(other.job));
  }
  return candidate;
}

std::optional<std::vector<ReservedGpu>> covered_by(const Reservation& held, const Need& need) {
  std::vector<ReservedGpu> part;
  for (ReservedGpu gpu : held.gpus) {
    if (std::ssize(part) == need.gpus) break;
    if (!need.grant.devices.empty() && !need.grant.has(gpu.slurm_index)) continue;
    const Bytes bytes = need.share ? need.share->of(gpu.capacity) : gpu.bytes;
    if (bytes > gpu.bytes) return std::nullopt;
    gpu.bytes = bytes;
    part.push_back(std::move(gpu));
  }
  if (std::ssize(part) < need.gpus) return std::nullopt;
  std::stable_sort(part.begin(), part.end(), [](auto& a, auto& b) { return a.slurm_index < b.slurm_index; });
  return part;
}

Reservation place(Reservation held, const Need& need, const std::vector<Candidate>& candidates,
                  const Settings& settings) {
  if (std::ssize(candidates) < need.gpus) {
    throw UserError("the job asks for {} GPUs on a node that has {}; lower --rebatch-gpus", need.gpus,
                    candidates.size());
  }
  std::vector<Offer> offers;
  offers.reserve(candidates.size());
  for (const auto& candidate : candidates) offers.push_back(make_offer(candidate, held, need, settings));

  const auto rank = [&](const Offer& offer) {
    const auto place_in_job =
        offer.held ? held.find(offer.gpu.uuid) - held.gpus.data() : std::ssize(held.gpus);
    return std::tuple(place_in_job, !offer.held && !offer.fits_now(), offer.room);
  };
  std::vector<Offer> chosen = offers;
  std::erase_if(chosen, [](const Offer& offer) { return !offer.held && !offer.could_fit(); });
  std::stable_sort(chosen.begin(), chosen.end(),
                   [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  if (std::ssize(chosen) < need.gpus) refuse_for_good(need, offers);
  chosen.resize(need.gpus);
  if (!std::all_of(chosen.begin(), chosen.end(), std::mem_fn(&Offer::could_fit)))
    refuse_for_good(need, offers);
  if (!std::all_of(chosen.begin(), chosen.end(), std::mem_fn(&Offer::fits_now))) refuse_for_now(need, offers);

  // In the node's order, so that neighbouring ranks get neighbouring GPUs.
  for (const Offer& offer : offers) {
    const auto same = [&](const Offer& other) { return other.gpu.uuid == offer.gpu.uuid; };
    if (offer.covered || std::none_of(chosen.begin(), chosen.end(), same)) continue;
    if (offer.held) {
      held.gpus[held.find(offer.gpu.uuid) - held.gpus.data()] = offer.gpu;
    } else {
      held.gpus.push_back(offer.gpu);
    }
  }
  if (std::ssize(held.gpus) > settings.max_gpus) {
    throw UserError(
        "the job would hold {} GPUs on this node, above this site's ceiling of {}; set --rebatch-gpus",
        held.gpus.size(), settings.max_gpus);
  }
  return held;
}

}  // namespace rebatch::plugin
