#include "spank_plugin/verdict.h"

#include <fmt/format.h>

#include "common/environment.h"

namespace rebatch::plugin {

void Verdict::tell(PluginReport report, std::string_view advice) const {
  report.node = host_name();
  // No launcher reads a batch script's own output.
  const bool has_reader = for_launcher && !step.is_batch();
  print_line(has_reader ? format_plugin_report(report)
                        : fmt::format("rebatch: {}: {}{}", report.node, report.text, advice));
}

}  // namespace rebatch::plugin
