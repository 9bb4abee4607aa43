#include "launcher/report/gpu_view.h"

#include <algorithm>

namespace rebatch {

std::vector<GpuView> view_gpus(const StateFolder& state, const std::vector<Gpu>& gpus) {
  auto [reservations, unreadable] = state.read_all();
  BytesByGpu totals = state.totals();
  BytesByGpu readable = sum_by_gpu(reservations);
  std::erase_if(reservations,
                [&](const Reservation& reservation) { return state.has_ended(reservation.job); });

  std::vector<GpuView> views;
  views.reserve(gpus.size());
  for (const Gpu& gpu : gpus) views.push_back({gpu.uuid, gpu});
  for (const auto& total : totals) {
    const auto is_same = [&](const Gpu& gpu) { return gpu.uuid == total.first; };
    if (std::none_of(gpus.begin(), gpus.end(), is_same)) views.push_back({total.first});
  }

  for (GpuView& view : views) {
    GpuUse use = view.device ? attribute_use(*view.device, reservations) : GpuUse{};
    const auto if_known = [&](Bytes used) { return view.device ? std::optional(used) : std::nullopt; };
    if (!unreadable.empty())
      view.reserved_privately = std::max<Bytes>(0, totals[view.uuid] - readable[view.uuid]);
    view.reserved = view.reserved_privately;
    view.other_use = if_known(use.foreign);
    for (const Reservation& reservation : reservations) {
      if (const ReservedGpu* part = reservation.find(view.uuid)) {
        view.jobs.push_back(
            {reservation.job, reservation.uid, part->bytes, if_known(use.by_job[reservation.job])});
        view.reserved += part->bytes;
      }
    }
  }
  return views;
}

}  // namespace rebatch
