#include "tests/audio/fixture.h"

namespace rebatch {
namespace {

TEST(Filter, SumsDelayedCopies) {
  const Signal signal = hiss(100);
  const std::vector<Tap> taps = {{-3, 0.5}, {0, 1}, {40, -2}, {500, 9}};
  Signal expected(100);
  for (int n = 0; n < 100; ++n) {
    for (const auto& [delay, gain] : taps)
      expected[n] += n - delay >= 0 && n - delay < 100 ? gain * signal[n - delay] : 0;
  }
  EXPECT_THAT(filter(signal, taps), Pointwise(FloatNear(1e-6), expected));
}

TEST(SiSnr, IgnoresScaleAndOffset) {
  const Signal clean = tone(16000);
  Signal estimate = tone(16000, 16000, 1000, 0.03);
  add(estimate, clean);
  EXPECT_NEAR(si_snr(clean, estimate), 20, 1e-3);
  scale(estimate, 0.1);
  add(estimate, Signal(16000, 0.25));
  EXPECT_NEAR(si_snr(clean, estimate), 20, 1e-3);
}

TEST(SiSnr, StaysFiniteAtBothExtremes) {
  EXPECT_NEAR(si_snr(tone(16000), Signal(16000)), -120, 1e-6);
  EXPECT_THAT(si_snr(tone(16000), tone(16000)), AllOf(testing::Gt(100), testing::Lt(200)));
}

}  // namespace
}  // namespace rebatch
