#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "launcher/cause/script_output.h"
#include "launcher/report/logs.h"
#include "launcher/report/page.h"
#include "launcher/report/status_text.h"
#include "launcher/report/timeline.h"
#include "launcher/run_folder/journal.h"
#include "launcher/system/text.h"
#include "tests/temporary_tree.h"

namespace rebatch {
namespace {

using testing::HasSubstr;
using testing::Not;

// A run's events, written by a test. Each comes the given seconds after the last.
struct Story {
  Story() { launch(0); }

  Story& add(double seconds, Json event) {
    event["time"] = time += seconds;
    lines.push_back(json_line(event));
    return *this;
  }
  Story& launch(double seconds) {
    return add(seconds, {{"event", "launch"}, {"format", 1}, {"run_id", "r"}, {"global_batch", 64}});
  }
  Story& attempt(int micro) {
    return add(0, {{"event", "attempt"},
                   {"world_size", 2},
                   {"micro_batch", micro},
                   {"micro_ceiling", micro},
                   {"eval_batch", micro},
                   {"nodes", {"a"}}});
  }
  Story& ready(double seconds, int at) {
    step = at;
    return add(seconds, {{"event", "ready"},
                         {"at_step", at},
                         {"last_step", 1000},
                         {"steps_per_epoch", 10},
                         {"source", "snapshot"},
                         {"setup", "CPU"}});
  }
  Story& steps(int count) {
    while (count-- > 0) {
      ++step;
      add(1, {{"step", step},
              {"loss", 1.0 / step},
              {"examples", 64},
              {"seconds", 1},
              {"memory", kGiB},
              {"memory_limit", 2 * kGiB}});
    }
    return *this;
  }
  Story& printed(double seconds, Json figures) {
    figures.update({{"event", "usage"}, {"host_memory", kGiB}, {"host_limit", 4 * kGiB}});
    return add(seconds, figures);
  }
  Story& death(double seconds, const char* cause) {
    return add(seconds, {{"event", "death"}, {"cause", cause}, {"text", "seen"}, {"rank", 1}});
  }

  std::string text() const { return std::accumulate(lines.begin(), lines.end(), std::string()); }
  Timeline timeline() const {
    Timeline timeline;
    for (const std::string& line : lines) {
      timeline.take(event::from_line(line).value());
    }
    return timeline;
  }

  std::vector<std::string> lines;
  double time = 1e9;
  int step = 0;
};

std::vector<double> costs(const Story& story) {
  const Timeline timeline = story.timeline();
  std::vector<double> seconds;
  for (const Fault& fault : timeline.faults.faults()) seconds.push_back(fault.seconds_lost());
  return seconds;
}

TEST(TimeLost, RunsFromTheLastStepUntilTheRunIsThereAgain) {
  Story story;
  story.attempt(32).ready(5, 0).steps(10).death(2, "host-oom").attempt(16).ready(3, 6).steps(20);
  story.add(7, {{"event", "resize"}, {"micro_batch", 8}, {"cause", "host-oom"}}).steps(5);
  story.add(0, {{"event", "resize"}, {"micro_batch", 16}, {"cause", nullptr}}).steps(5);
  EXPECT_EQ(costs(story), (std::vector<double>{2 + 3 + 4, 7}));
}

TEST(TimeLost, CountsNoSecondTwiceAndNoneBetweenLaunches) {
  Story story;
  story.attempt(32).ready(5, 0).steps(10).death(2, "killed").attempt(32).ready(3, 0).steps(4);
  story.launch(5000).attempt(32).ready(3, 0).steps(12);
  EXPECT_EQ(costs(story), (std::vector<double>{2 + 3 + 4, 3 + 10}));
  EXPECT_EQ(story.timeline().now, 5 + 12 + 9 + 13);
  EXPECT_EQ(story.timeline().seconds_between_launches, 5000);
}

TEST(TimeLost, OfAScriptFollowsWhatItPrints) {
  Story story;
  story.attempt(32).printed(4, Json::object()).death(0, "host-oom").attempt(16);
  EXPECT_FALSE(story.timeline().faults.counts_redone_work());
  story.printed(5, {{"epoch", 2}, {"at_step", 3}})
      .printed(1, {{"epoch", 2}, {"at_step", 3}})
      .death(1, "killed");
  story.attempt(16).printed(5, {{"epoch", 1}, {"at_step", 9}}).printed(5, {{"epoch", 2}, {"at_step", 4}});
  EXPECT_EQ(costs(story.printed(5, {{"epoch", 2}, {"at_step", 8}})), (std::vector<double>{4, 12}));
}

TEST(Series, KeepsExtremesAndMeansInBoundedSpace) {
  Series series;
  for (int index = 0; index < 100'000; ++index) series.add(index, index == 54'321 ? 100'001 : 1);
  Series::Bucket all = series.buckets().front();
  for (std::size_t index = 1; index < series.buckets().size(); ++index) all.merge(series.buckets()[index]);
  EXPECT_THAT(series.buckets().size(), testing::AllOf(testing::Ge(300), testing::Le(600)));
  EXPECT_EQ(std::tuple(all.most, all.mean(), all.to), std::tuple(100'001, 2, 99'999));
}

TEST(Advice, LeavesRoomAndNeverCallsALimitThatFailedEnough) {
  Need need{.micro_batch = 8, .host = {10 * kGiB, 11 * kGiB}};
  const Advice fitted = advise(need, {32, 32, 32, 4}, {8, 8, 8, 2}, true);
  EXPECT_EQ(std::tuple(fitted.host_memory, fitted.micro_batch, fitted.workers), std::tuple(13 * kGiB, 8, 2));
  EXPECT_THAT(fitted.reasons.back(), HasSubstr("--mem=52G"));
  need.ran_out = "host-oom";
  EXPECT_EQ(advise(need, {}, {}, true).host_memory, 22 * kGiB);
  EXPECT_TRUE(advise({}, {}, {}, true).reasons.empty());
}

TEST(PrintedProgress, IsReadFromUsualLines) {
  const auto read = [](std::string_view output) {
    const PrintedProgress found = last_progress(output);
    return std::tuple(found.position.step.value_or(-1), found.last_step.value_or(-1),
                      found.loss.value_or(-1));
  };
  EXPECT_EQ(read("step 1/9 loss 4\nStep 2 of 9, train_loss=1.5e-1\nsaved\n"), std::tuple(2, 9, 0.15));
  EXPECT_EQ(read("{'loss': 2.5, 'epoch': 0.1}\n 12%|#   | 12/100 [00:01<00:09]\r"), std::tuple(12, 100, 2.5));
  EXPECT_EQ(read("Epoch 3:  12%|#   | 12/100 [00:01<00:09, val_loss=7]"), std::tuple(12, -1, -1));
  EXPECT_EQ(read("validation loss: 3\nloss_scale 8\nloss nan"), std::tuple(-1, -1, -1));
}

TEST(Text, CannotSteerATerminalOrAPage) {
  EXPECT_EQ(printable("a\x1b[31mé\x1b]0;x\a\xc2\x9b\x1b\x1b[0m[2J\b\xff\tb\r\nc\rd"), "aé[2J�\tb\nc\nd");
  EXPECT_EQ(html_text("<a b='\"&"), "&#60;a b=&#39;&#34;&#38;");
}

TEST(Logs, TheRankThatMatteredIsOfTheNewestFault) {
  const TemporaryTree run;
  Story story;
  story.attempt(8)
      .death(1, "hang")
      .attempt(8)
      .death(1, "host-oom")
      .attempt(4)
      .death(1, "preempted")
      .attempt(4);
  run.put("events.jsonl", story.text());
  const History history = History::read(run.root());
  EXPECT_EQ(choose_log(history.attempts, {}), (LogChoice{1, 1}));
  EXPECT_EQ(choose_log(history.attempts, {.follow = true}), (LogChoice{3, 0}));
}

TEST(StatusReader, FollowsAFileThatGrowsMidLineOrIsReplaced) {
  const TemporaryTree run;
  const std::string text = Story().attempt(8).ready(1, 0).steps(5).text();
  std::ofstream file(run.put("events.jsonl", text.substr(0, text.size() - 9)), std::ios::app);
  SlurmQueue queue("");
  StatusReader reader(run.root());
  EXPECT_EQ(reader.read(queue).history.step, 4);
  file << text.substr(text.size() - 9) << std::flush;
  EXPECT_EQ(reader.read(queue).history.step, 5);
  run.put("events.jsonl", Story().attempt(4).ready(1, 0).steps(20).text());
  EXPECT_EQ(reader.read(queue).history.sizes.micro, 4);
}

TEST(Recomputing, ShowsInStatusAndReport) {
  Story story;
  story.attempt(1).ready(1, 0).steps(2).add(1, {{"step", 3}, {"passes", 8}, {"recomputed", 2}});
  EXPECT_EQ(story.timeline().recomputed.buckets().at(0).mean(), 25);
  const TemporaryTree run({{"events.jsonl", story.text()}});
  SlurmQueue queue("");
  EXPECT_THAT(format_status(StatusReader(run.root()).read(queue), 0),
              HasSubstr("activations are recomputed"));
  write_report(run.root(), run.root() / "page");
  EXPECT_THAT(*read_file(run.root() / "page"), HasSubstr("<figure id=\"recomputed\""));
}

TEST(Journal, ShortensATextThatWouldMakeALineTooLong) {
  const TemporaryTree run({{"events.jsonl", Story().attempt(8).text() + std::string(3 * kMiB, '\0')}});
  Journal(run.root()).append(event::Death{"hang", std::string(2 * kMiB, '\1')});
  EXPECT_EQ(History::read(run.root()).attempts.at(0).cause, "hang");
}

class DamagedEvents : public testing::TestWithParam<int> {
 protected:
  int below(std::size_t bound) { return static_cast<int>(random_() % bound); }

  Story random_story() {
    Story story;
    for (int attempts = 1 + below(4); attempts-- > 0;) {
      story.attempt(32 >> below(4)).ready(2, below(story.step + 1));
      for (int stretch = below(5); stretch-- > 0;) {
        story.steps(below(6));
        const std::array<Json, 4> others{
            {{{"event", "snapshot"}, {"at_step", story.step}, {"path", "/a/b"}},
             {{"event", "validation"}, {"at_step", story.step}, {"valid_loss", 0.5}, {"best", true}},
             {{"event", "resize"}, {"micro_batch", 2}, {"cause", "host-oom"}, {"text", "less"}},
             {{"event", "usage"}, {"host_memory", kGiB}, {"at_step", below(50)}, {"last_step", 40}}}};
        story.add(0, others[below(others.size())]);
      }
      story.steps(below(3)).death(1, "host-oom");
      if (below(3) == 0) story.launch(100);
    }
    return story;
  }

  // A line that no reader may take for an event, made from one that is.
  std::string ruined(const std::string& line) {
    const std::string body = line.substr(0, line.size() - 1);
    switch (below(40) == 0 ? 0 : 1 + below(7)) {
      case 0:
        return std::string(kLongestEventLine + below(2) * below(2 * kMiB), ' ') + line;
      case 1:
        return body.substr(0, below(body.size())) + "\n";
      case 2:
        return body.substr(1 + below(body.size())) + "\n";
      case 3:
        return body + std::string(1 + below(9), '\0') + "\n";
      case 4:
        return body + line;
      case 5:
        return "{\"step\":1,\"a\":" + std::string(100'000, '[') + "\n";
      case 6:
        return "[" + body + "]\n";
      default:
        return below(2) == 0 ? "{\"step\":\"7\"}\n" : "{\"event\":\"attempt\",\"world_size\":-1}\n";
    }
  }

  // An event with a value that it was never meant to have.
  std::string distorted(const std::string& line) {
    const std::array<Json, 11> values{{0, -1, 1e308, -1e308, 1e-308, 9e10, std::int64_t{1} << 53, UINT64_MAX,
                                       "<b>\x1b[2J", nullptr, Json::array({1})}};
    Json event = Json::parse(line);
    const auto place = std::next(event.begin(), below(event.size()));
    if (place.key() != "format") *place = values[below(values.size())];
    return json_line(event);
  }

  // All that the commands make of these events.
  std::string shown(const std::string& events) {
    run_.put("events.jsonl", events);
    write_report(run_.root(), run_.root() / "page");
    SlurmQueue queue("");
    const RunStatus status = StatusReader(run_.root()).read(queue);
    // To pass over steps changes nothing.
    const RunStatus in_full = StatusReader(run_.root(), [](const event::Record&) {}).read(queue);
    EXPECT_EQ(status.history.step, in_full.history.step);
    EXPECT_EQ(status.history.saved_step(), in_full.history.saved_step());
    return json_line(status_json(status)) + format_status(status, 0) + *read_file(run_.root() / "page");
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  TemporaryTree run_;
};

TEST_P(DamagedEvents, RuinedLinesChangeNothing) {
  const Story story = random_story();
  std::string damaged;
  for (const std::string& line : story.lines) {
    damaged += line;
    while (below(3) == 0) damaged += ruined(story.lines[below(story.lines.size())]);
  }
  EXPECT_EQ(shown(damaged + "{\"step\":999}"), shown(story.text()));
}

TEST_P(DamagedEvents, AnyValueGivesASoundPage) {
  for (int round = 0; round < 10; ++round) {
    std::string events = Story().text();
    for (const std::string& line : random_story().lines) events += below(4) == 0 ? distorted(line) : line;
    const std::string output = shown(events);
    for (const char* flaw : {"nan", "inf", "\x1b", "width=\"-"}) {
      EXPECT_THAT(output, Not(HasSubstr(flaw))) << events;
    }
    EXPECT_LT(output.size(), 100'000);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, DamagedEvents, testing::Range(0, 25));

}  // namespace
}  // namespace rebatch
