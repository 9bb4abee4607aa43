#include "launcher/agent/python_command.h"

#include <gmock/gmock.h>

#include <random>

namespace rebatch::warm {
namespace {

using Words = std::vector<std::string>;

TEST(PythonCommand, SplitsAfterTheScriptWhateverComesAroundIt) {
  const std::vector<Words> options{{"-u"}, {"-OO"}, {"-Bs"}, {"-W", "ignore"}, {"-X", "-m"}, {"-uXdev"}};
  const std::vector<Words> targets{{"train.py"}, {"-m", "app"}, {"-um", "app"}, {"-c", "-1"}};
  const Words arguments{"-I", "-m", "-c", "", "--", "x.py"};
  std::mt19937 random(1);
  const auto any_of = [&](const auto& list) { return list[random() % list.size()]; };
  for (int round = 0; round < 1000; ++round) {
    PythonCommand wanted{{any_of(Words{"python", "python3", "/a/b/python3.12"})}};
    for (auto left = random() % 4; left > 0; --left) {
      for (const std::string& word : any_of(options)) wanted.head.push_back(word);
    }
    for (const std::string& word : any_of(targets)) wanted.head.push_back(word);
    Words argv = wanted.head;
    for (auto left = random() % 4; left > 0; --left)
      argv.push_back(wanted.arguments.emplace_back(any_of(arguments)));

    const auto found = parse_python_command(argv);
    ASSERT_TRUE(found) << testing::PrintToString(argv);
    EXPECT_EQ(found->head, wanted.head);
    EXPECT_EQ(found->arguments, wanted.arguments);
  }
}

TEST(PythonCommand, LeavesAloneWhatWouldNotLoadTheHook) {
  for (const Words& argv : std::vector<Words>{{},
                                              {"python"},
                                              {"python", "-"},
                                              {"python", "-m"},
                                              {"python", "-W"},
                                              {"python", "-uI", "a.py"},
                                              {"python", "-E", "a.py"},
                                              {"python", "-S", "a.py"},
                                              {"python", "--version"},
                                              {"python/tool", "a.py"},
                                              {"python-wrapper", "a.py"},
                                              {"env", "python", "a.py"}}) {
    EXPECT_FALSE(parse_python_command(argv)) << testing::PrintToString(argv);
  }
}

}  // namespace
}  // namespace rebatch::warm
