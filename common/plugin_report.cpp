#include "common/plugin_report.h"

#include "common/json_record.h"

namespace rebatch {

NLOHMANN_JSON_SERIALIZE_ENUM(PluginReport::Kind, {{PluginReport::Kind::kRefused, "refused"},
                                                  {PluginReport::Kind::kBusy, "busy"},
                                                  {PluginReport::Kind::kHostOom, "host-oom"},
                                                  {PluginReport::Kind::kGpuUse, "gpu-use"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PluginReport, kind, node, text, oom_kills, limit)

namespace {

constexpr std::string_view kReportMark = "rebatch-plugin-report: ";

}  // namespace

std::string format_plugin_report(const PluginReport& report) {
  return std::string(kReportMark) +
         nlohmann::json(report).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<PluginReport> parse_plugin_report(std::string_view line) {
  const auto mark = line.find(kReportMark);
  if (mark == std::string_view::npos) return std::nullopt;
  return parse_record<PluginReport>(line.substr(mark + kReportMark.size()));
}

}  // namespace rebatch
