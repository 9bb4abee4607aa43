#include "trainers/doctor/small_jobs.h"

#include <fmt/format.h>

#include "trainers/audio/audio_file.h"
#include "trainers/data/random.h"
#include "trainers/image/image_file.h"

namespace rebatch {
namespace {

constexpr int kFiles = 2;

// The published layers, with fewer channels.
constexpr std::array kSmallJobs{
    R"(train.model = "demucs"
       data = {train = "pairs", segment = 0.5, stride = 0.5}
       model = {hidden = 8, depth = 4}
       loss.stft = true)",
    R"(train.model = "tacotron2"
       batch.group = 2
       data.train = "utterances"
       [model]
       encoder_embedding_dim = 32
       prenet_dim = 16
       attention_rnn_dim = 32
       attention_dim = 16
       attention_location_n_filters = 8
       decoder_rnn_dim = 32
       postnet_embedding_dim = 32)",
    R"(train.model = "universal-vocoder"
       data = {train = "utterances/wavs", frames = 2}
       model = {conditioning_size = 16, embedding_dim = 16, rnn_size = 32, fc_size = 32})",
    R"(train.model = "stargan-v2"
       data.train = "images"
       model = {img_size = 32, first_conv_dim = 8, max_conv_dim = 32, hidden_dim = 32})",
    R"(train.model = "yukarin-sr"
       batch.group = 2
       data = {train = "utterances/wavs", train_crop_size = 128, num_test = 0}
       model = {generator_base_channels = 4, discriminator_base_channels = 4})"};

// A swelling tone with its harmonics, in white noise.
void write_hum(const fs::path& path, int rate, int number, double noise) {
  Random random{static_cast<std::uint64_t>(number)};
  const double pitch = random.uniform(100, 250);
  Signal signal(rate * 2 / 3);
  for (std::size_t i = 0; i < signal.size(); ++i) {
    const double time = static_cast<double>(i) / rate;
    double tone = 0;
    for (int k = 1; k <= 4; ++k) tone += std::sin(2 * std::numbers::pi * k * pitch * time) / k;
    signal[i] = static_cast<float>(0.1 * tone * std::sin(9 * time + 0.5) + noise * random.normal());
  }
  fs::create_directories(path.parent_path());
  write_recording(path, {rate, Encoding::kInteger16, {signal}});
}

void write_patches(const fs::path& path, Random& random) {
  Image coarse(8, 8);
  for (std::uint8_t& value : coarse.pixels) value = random.below(256);
  fs::create_directories(path.parent_path());
  write_png(path, resize(coarse, {0, 0, coarse.width, coarse.height}, 40, 40));
}

}  // namespace

std::vector<JobSource> write_small_jobs(const fs::path& folder) {
  Random random{0};
  std::string metadata;
  for (int i = 0; i < kFiles; ++i) {
    write_hum(folder / fmt::format("pairs/clean/clean_fileid_{}.wav", i), 16000, i, 0.003);
    write_hum(folder / fmt::format("pairs/noisy/noisy_fileid_{}.wav", i), 16000, i, 0.05);
    write_hum(folder / fmt::format("utterances/wavs/{}.wav", i), 22050, i, 0.003);
    metadata += fmt::format("{0}|{1}|{1}\n", i, i == 0 ? "a short hum" : "and then another one");
    for (const char* domain : {"one", "other"})
      write_patches(folder / fmt::format("images/{}/{}.png", domain, i), random);
  }
  replace_file(folder / "utterances/metadata.csv", metadata, Sync::kNo);

  std::vector<JobSource> jobs;
  jobs.reserve(kSmallJobs.size());
  for (const char* text : kSmallJobs) {
    jobs.push_back({"the doctor's job",
                    folder,
                    text,
                    {"run.dir=run", fmt::format("batch.global={}", kFiles), "train.sample_every=0"}});
  }
  return jobs;
}

}  // namespace rebatch
