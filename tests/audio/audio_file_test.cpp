#include "tests/audio/fixture.h"

namespace rebatch {
namespace {

using AudioFileTest = AudioFolder;

TEST_F(AudioFileTest, LosslessEncodingsReadAlike) {
  const Signal signal = hiss(5000);
  for (const int format : {SF_FORMAT_WAV | SF_FORMAT_PCM_16, SF_FORMAT_WAV | SF_FORMAT_PCM_24,
                           SF_FORMAT_WAV | SF_FORMAT_PCM_32, SF_FORMAT_WAV | SF_FORMAT_FLOAT,
                           SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, SF_FORMAT_RF64 | SF_FORMAT_PCM_16,
                           SF_FORMAT_FLAC | SF_FORMAT_PCM_16, SF_FORMAT_AIFF | SF_FORMAT_PCM_16}) {
    const AudioFile file = inspect_audio(save("a.wav", signal, 16000, format));
    EXPECT_EQ(file.frames, 5000);
    EXPECT_THAT(read_mono(file, 16000, 4321, 50),
                Pointwise(FloatNear(1e-4), Samples(signal).subspan(4321, 50)))
        << std::hex << format;
  }
}

TEST_F(AudioFileTest, PartsOfLossyFilesAreAligned) {
  const Signal signal = tone(20000);
  for (const int format : {SF_FORMAT_OGG | SF_FORMAT_VORBIS, SF_FORMAT_OGG | SF_FORMAT_OPUS,
                           SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III}) {
    const AudioFile file = inspect_audio(save("a.ogg", signal, 16000, format));
    EXPECT_EQ(file.frames, 20000);
    EXPECT_GT(si_snr(Samples(signal).subspan(12345, 2000), read_mono(file, 16000, 12345, 2000)), 20)
        << std::hex << format;
  }
}

TEST_F(AudioFileTest, ChannelsAreAveragedAndZerosFollowTheEnd) {
  const AudioFile file =
      inspect_audio(save("a.wav", {0.5, 0, 0.25, 0.75}, 16000, SF_FORMAT_WAV | SF_FORMAT_FLOAT, 2));
  EXPECT_THAT(read_mono(file, 16000, 0, 3), ElementsAre(0.25, 0.5, 0));
  EXPECT_THAT(read_mono(file, 16000, 7, 2), ElementsAre(0, 0));
}

TEST_F(AudioFileTest, APartAtAnotherRateEqualsThatPartOfTheWhole) {
  for (const int rate : {8000, 22050, 44100, 48000, 16001}) {
    const fs::path path = save("a.wav", hiss(rate), rate);
    Signal whole = read_whole(path);
    ASSERT_EQ(whole.size(), 16000);
    whole.resize(17000);
    for (const int start : {0, 7777, 15500}) {
      EXPECT_THAT(read_mono(inspect_audio(path), 16000, start, 1000),
                  Pointwise(FloatNear(1e-5), Samples(whole).subspan(start, 1000)))
          << rate << " Hz from " << start;
    }
  }
}

TEST_F(AudioFileTest, ResamplingKeepsPitchAndPhase) {
  EXPECT_GT(si_snr(tone(16000), read_whole(save("a.wav", tone(44100, 44100), 44100))), 55);
}

TEST_F(AudioFileTest, TruncatedFilesAreNamed) {
  for (const int container : {SF_FORMAT_WAV, SF_FORMAT_WAVEX, SF_FORMAT_FLAC, SF_FORMAT_AIFF}) {
    const fs::path path = save("cut.wav", hiss(20000), 16000, container | SF_FORMAT_PCM_16);
    fs::resize_file(path, fs::file_size(path) - 500);
    EXPECT_THAT(refusal([&] { inspect_audio(path); }), HasSubstr("cut.wav is truncated"))
        << std::hex << container;
  }
}

TEST_F(AudioFileTest, AWavThatWasWrittenToAPipeIsWhole) {
  const fs::path path = save("piped.wav", hiss(100));
  std::string bytes = *read_file(path);
  bytes.replace(bytes.find("data") + 4, 4, "\xff\xff\xff\xff");
  replace_file(path, bytes, Sync::kNo);
  EXPECT_EQ(inspect_audio(path).frames, 100);
}

TEST_F(AudioFileTest, DamageThatShowsOnlyWhenReadIsNamed) {
  const AudioFile shrunk = inspect_audio(save("shrunk.wav", hiss(100)));
  save("shrunk.wav", hiss(50));
  EXPECT_THAT(refusal([&] { read_mono(shrunk, 16000, 0, 100); }), HasSubstr("shrunk.wav is damaged"));
  const fs::path path = save("nan.wav", {0, NAN}, 16000, SF_FORMAT_WAV | SF_FORMAT_FLOAT);
  EXPECT_THAT(refusal([&] { read_whole(path); }), HasSubstr("nan.wav holds samples that are NaN"));
}

TEST_F(AudioFileTest, SixteenBitSamplesSurviveWritingAndOverloadClips) {
  for (const char* name : {"out.wav", "out.FLAC"}) {
    write_recording(root / name, {8000, Encoding::kInteger16, {{-1, 30001 / 32768.0, 2}}});
    EXPECT_THAT(read_whole(root / name, 8000), ElementsAre(-1, 30001 / 32768.0, 32767 / 32768.0)) << name;
  }
}

}  // namespace
}  // namespace rebatch
