#include "launcher/report/charts.h"

#include <fmt/format.h>

#include "launcher/report/axis.h"
#include "launcher/system/text.h"

namespace rebatch {
namespace {

// In the units of the SVGs, which the page scales.
constexpr double kChartWidth = 1000;
constexpr double kPlotLeft = 64;
constexpr double kPlotRight = 984;
constexpr double kPlotMargin = 8;

struct Curve {
  enum class Shape {
    kMean,    // with a band from the least to the most
    kPeak,    // filled
    kStairs,  // a setting, which holds until the next
    kDots,
  };

  const Series& series;
  Shape shape;
  const char* style;
  const char* name;  // in the legend, if any
};

struct Panel {
  const char* id;
  std::string title;
  double height;
  Axis (*axis_up_to)(double most);  // null for an axis that fits the values
  std::vector<Curve> curves;        // left out if the first is empty
};

class Painter {
 public:
  explicit Painter(const Timeline& timeline) : timeline_(timeline), time_(Axis::of_seconds(timeline.now)) {}

  std::string figure(const Panel& panel) {
    if (panel.curves.front().series.empty()) return "";
    height_ = panel.height;
    values_ = axis_of(panel);
    std::string legend;
    std::string body = grid() + fault_bands();
    for (const Curve& curve : panel.curves) {
      if (curve.series.empty()) continue;
      if (*curve.name != '\0')
        legend += fmt::format(R"(<span class="key {}">{}</span>)", curve.style, curve.name);
      body += fmt::format(R"(<g class="{}">{}</g>)", curve.style, shapes(curve));
    }
    return fmt::format("<figure id=\"{}\" class=\"chart\"><figcaption><b>{}</b>{}</figcaption>{}</figure>\n",
                       panel.id, panel.title, legend, svg(height_, panel.title, body));
  }

  std::string fault_marks() const {
    constexpr double kRadius = 9;
    std::string marks;
    double free_from = 0;
    for (const Fault& fault : timeline_.faults.faults()) {
      // Marks that would cover one another move aside, as long as they stay near.
      const double wanted = x(fault.time);
      const double at = std::max(wanted, free_from);
      const bool fits = at - wanted < 6 * kRadius && at < kChartWidth - kRadius;
      if (fits) free_from = at + 2 * kRadius + 1;
      const std::string badge = fmt::format(
          R"(<path d="M{0:.1f} 19L{1:.1f} 28"/><circle cx="{0:.1f}" cy="10" r="{2}"/><text x="{0:.1f}" y="13.5">{3}</text>)",
          at, wanted, kRadius, fault.number);
      marks += fmt::format(R"(<a class="mark {}" href="#fault-{}"><title>{}</title>{}</a>)",
                           fault_class(fault), fault.number, html_text(fault.cause + ": " + fault.text),
                           fits ? badge : fmt::format(R"(<circle cx="{:.1f}" cy="25" r="2.5"/>)", wanted));
    }
    if (marks.empty()) return "";
    return R"(<p class="aside fault"><span class="key lost-key">time lost</span></p>)" +
           svg(28, "Faults", marks);
  }

  std::string time_labels() const {
    const std::vector<Series::Bucket>& steps = timeline_.steps.buckets();
    std::string labels;
    for (const Axis::Tick& tick : time_.ticks) {
      const double at = std::min(x(tick.value), kChartWidth - 36);
      labels += fmt::format(R"(<text class="time" x="{:.1f}" y="12">{}</text>)", at, tick.label);
      const auto later =
          std::find_if(steps.begin(), steps.end(), [&](auto& step) { return step.to > tick.value; });
      if (later != steps.begin())
        labels +=
            fmt::format(R"(<text class="step" x="{:.1f}" y="27">step {:.0f}</text>)", at, later[-1].last);
    }
    return svg(32, "Running time", labels);
  }

 private:
  double x(double time) const { return kPlotLeft + time_.place(time) * (kPlotRight - kPlotLeft); }
  double y(double value) const {
    return height_ - kPlotMargin - values_.place(value) * (height_ - 2 * kPlotMargin);
  }
  std::string point(double time, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(time), y(value));
  }

  static std::string svg(double height, const std::string& label, const std::string& body) {
    return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>)", kChartWidth, height,
                       label, body);
  }

  static Axis axis_of(const Panel& panel) {
    double least = std::numeric_limits<double>::max();
    double most = -least;
    for (const Curve& curve : panel.curves) {
      for (const Series::Bucket& bucket : curve.series.buckets()) {
        least = std::min(least, bucket.least);
        most = std::max(most, bucket.most);
      }
    }
    return panel.axis_up_to != nullptr ? panel.axis_up_to(most) : Axis::fitting(least, most);
  }

  std::string upright(const char* style, double time) const {
    return fmt::format(R"(<path class="{}" d="M{:.1f} 0V{}"/>)", style, x(time), height_);
  }

  std::string grid() const {
    std::string lines;
    for (const Axis::Tick& tick : values_.ticks) {
      lines += fmt::format(
          R"(<path class="grid" d="M{} {:.1f}H{}"/><text class="value" x="{}" y="{:.1f}">{}</text>)",
          kPlotLeft, y(tick.value), kPlotRight, kPlotLeft - 8, y(tick.value) + 3.5, tick.label);
    }
    for (const double time : timeline_.relaunches) lines += upright("relaunch", time);
    return lines;
  }

  std::string fault_bands() const {
    std::string bands;
    for (const Fault& fault : timeline_.faults.faults()) {
      bands +=
          fmt::format(R"(<g class="{}"><rect class="lost" x="{:.1f}" width="{:.1f}" height="{}"/>{}</g>)",
                      fault_class(fault), x(fault.lost_from), x(fault.lost_until) - x(fault.lost_from),
                      height_, upright("moment", fault.time));
    }
    return bands;
  }

  std::string shapes(const Curve& curve) const {
    using Shape = Curve::Shape;
    const std::vector<Series::Bucket>& buckets = curve.series.buckets();
    std::string line;
    std::string band;
    std::string dots;
    double held = buckets.front().last;
    for (const Series::Bucket& bucket : buckets) {
      const double value = curve.shape == Shape::kPeak ? bucket.most : bucket.mean();
      if (curve.shape == Shape::kStairs) {
        line += point(bucket.from, std::exchange(held, bucket.last)) + point(bucket.from, bucket.last);
        continue;
      }
      line += point(bucket.time(), value);
      band += point(bucket.time(), bucket.most);
      if (buckets.size() <= (curve.shape == Shape::kDots ? 60 : 1))
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"/>)", x(bucket.time()), y(value));
    }
    if (curve.shape == Shape::kStairs) line += point(time_.high, held);
    for (auto bucket = buckets.rbegin(); bucket != buckets.rend() && curve.shape != Shape::kStairs; ++bucket)
      band += point(bucket->time(), curve.shape == Shape::kPeak ? 0 : bucket->least);
    return fmt::format(R"(<polygon points="{}"/><polyline points="{}"/>{})", band, line, dots);
  }

  const Timeline& timeline_;
  Axis time_;
  // Of the panel in hand.
  Axis values_{};
  double height_ = 0;
};

Panel memory_panel(const char* id, const char* title, const Timeline::Memory& memory) {
  return {id,
          title,
          116,
          Axis::of_bytes,
          {{memory.held, Curve::Shape::kPeak, "memory", "held"},
           {memory.limit, Curve::Shape::kStairs, "limit", "limit"}}};
}

}  // namespace

const char* fault_class(const Fault& fault) { return fault.cause == "preempted" ? "stop" : "fault"; }

std::string draw_charts(const Timeline& timeline, const RunStatus& status) {
  using Shape = Curve::Shape;
  Painter painter(timeline);
  std::string figures = painter.figure({"loss",
                                        "Loss",
                                        160,
                                        nullptr,
                                        {{timeline.loss, Shape::kMean, "loss", "training"},
                                         {timeline.valid_loss, Shape::kDots, "validation", "validation"}}});
  figures += painter.figure({"throughput",
                             timeline.counts_examples ? "Examples a second" : "Steps a second",
                             96,
                             Axis::from_zero,
                             {{timeline.throughput, Shape::kMean, "speed", ""}}});
  // On the CPU the node's memory includes rank 0's.
  if (timeline.need.on_gpu || timeline.host_memory.held.empty()) {
    figures += painter.figure(memory_panel("rank-memory",
                                           timeline.need.on_gpu ? "GPU memory of rank 0" : "Memory of rank 0",
                                           timeline.rank_memory));
  }
  figures += painter.figure(memory_panel("memory", "Memory of the fullest node", timeline.host_memory));
  if (status.is_sized()) {
    figures += painter.figure({"micro-batch",
                               "Micro-batch",
                               68,
                               Axis::of_counts,
                               {{timeline.micro_batch, Shape::kStairs, "batch", ""}}});
  }
  figures += painter.figure({"recomputed",
                             "Passes that recompute activations, in percent",
                             68,
                             Axis::of_percent,
                             {{timeline.recomputed, Shape::kMean, "batch", ""}}});
  return figures.empty() ? "" : painter.fault_marks() + figures + painter.time_labels();
}

}  // namespace rebatch
