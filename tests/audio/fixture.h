#pragma once

#include <gmock/gmock.h>
#include <sndfile.h>

#include <cmath>
#include <cstdlib>
#include <numbers>

#include "common/error.h"
#include "trainers/audio/audio_file.h"
#include "trainers/data/random.h"

namespace rebatch {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

inline Signal tone(std::int64_t length, int rate = 16000, double hertz = 440, double amplitude = 0.3) {
  Signal signal(length);
  for (std::int64_t i = 0; i < length; ++i)
    signal[i] = amplitude * std::sin(2 * std::numbers::pi * hertz * i / rate);
  return signal;
}

inline Signal hiss(std::int64_t length, std::uint64_t seed = 0) {
  Random random{seed};
  Signal signal(length);
  for (float& sample : signal) sample = random.uniform(-0.3, 0.3);
  return signal;
}

inline Signal read_whole(const fs::path& path, int rate = 16000) {
  const AudioFile file = inspect_audio(path);
  return read_mono(file, rate, 0, file.length_at(rate));
}

template <typename Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "(accepted)";
}

// A temporary folder, which also holds the cache.
class AudioFolder : public testing::Test {
 protected:
  AudioFolder() {
    std::string pattern = fs::temp_directory_path() / "rebatch-audio-XXXXXX";
    root = mkdtemp(pattern.data());
    setenv("XDG_CACHE_HOME", (root / "cache").c_str(), 1);
    testing::internal::CaptureStderr();
  }
  ~AudioFolder() override {
    testing::internal::GetCapturedStderr();
    fs::remove_all(root);
  }

  // Since the last call.
  static std::string printed() {
    std::string text = testing::internal::GetCapturedStderr();
    testing::internal::CaptureStderr();
    return text;
  }

  fs::path save(const std::string& name, const Signal& interleaved, int rate = 16000,
                int format = SF_FORMAT_WAV | SF_FORMAT_PCM_16, int channels = 1) const {
    fs::path path = root / name;
    fs::create_directories(path.parent_path());
    SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
    SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
    EXPECT_NE(file, nullptr) << sf_strerror(nullptr);
    sf_write_float(file, interleaved.data(), std::ssize(interleaved));
    sf_close(file);
    return path;
  }

  fs::path root;
};

}  // namespace rebatch
