#include "trainers/audio/audio_file.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sndfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>

#include "common/error.h"

namespace rebatch {
namespace {

constexpr std::array<std::string_view, 11> kExtensions = {".wav",  ".flac", ".ogg", ".opus", ".mp3", ".aif",
                                                          ".aiff", ".au",   ".caf", ".w64",  ".sph"};
constexpr std::int64_t kBlockFrames = 16384;

std::string lower_extension(std::string_view name) {
  std::string extension(name.substr(std::min(name.rfind('.'), name.size())));
  for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
  return extension;
}

using Handle = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

// Takes over `fd`. libsndfile keeps the state of opening in globals, hence the lock.
Handle open_handle(Fd fd, int mode, SF_INFO& info, const std::string& path) {
  static std::mutex opening;
  const std::lock_guard lock(opening);
  Handle handle(sf_open_fd(fd.release(), mode, &info, SF_TRUE), sf_close);
  if (!handle) {
    throw UserError("{} cannot be {} as audio: {}", path, mode == SFM_READ ? "read" : "written",
                    sf_strerror(nullptr));
  }
  return handle;
}

Fd open_for_reading(const std::string& path) {
  // Without O_NONBLOCK a named pipe would block for ever.
  Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0)
    throw UserError("{} cannot be read: {}", path, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw UserError("{} is not a file", path);
  // Fetches the header now, so that threads wait for a network file system together and not under the lock.
  char first = 0;
  if (pread(fd.get(), &first, 1, 0) == 0) throw UserError("{} is empty", path);
  return fd;
}

class Decoder {
 public:
  explicit Decoder(std::string path)
      : path_(std::move(path)), handle_(open_handle(open_for_reading(path_), SFM_READ, info_, path_)) {
    if (info_.samplerate < kLowestRate || info_.samplerate > kHighestRate) {
      throw UserError("{} claims a sample rate of {} Hz, outside {} to {}", path_, info_.samplerate,
                      kLowestRate, kHighestRate);
    }
  }

  int rate() const { return info_.samplerate; }

  Encoding encoding() const {
    if (subtype() == SF_FORMAT_FLOAT || subtype() == SF_FORMAT_DOUBLE) return Encoding::kFloat;
    const bool wide = subtype() == SF_FORMAT_PCM_24 || subtype() == SF_FORMAT_PCM_32;
    return wide ? Encoding::kInteger24 : Encoding::kInteger16;
  }

  // Moves the reading position.
  std::int64_t count_frames() {
    const std::int64_t frames = seeks_exactly() ? info_.frames : discard(SF_COUNT_MAX);
    if (header_promises_more() || (seeks_exactly() && frames > 0 && !(skip(frames - 1) && discard(1) == 1))) {
      throw UserError("{} is truncated: it ends before the length that its header gives", path_);
    }
    if (frames == 0) throw UserError("{} holds no samples", path_);
    return frames;
  }

  // One signal for each channel. Call it once, with a part that count_frames() has shown to exist.
  std::vector<Signal> read(std::int64_t start, std::int64_t count) {
    Signal interleaved(count * info_.channels);
    if (!skip(start) || sf_readf_float(handle_.get(), interleaved.data(), count) != count) {
      throw UserError("{} is damaged, or has become shorter since it was indexed; replace or remove it",
                      path_);
    }
    if (encoding() == Encoding::kFloat &&
        !std::ranges::all_of(interleaved, [](float sample) { return std::isfinite(sample); })) {
      throw UserError("{} holds samples that are NaN or infinite; replace or remove it", path_);
    }
    std::vector<Signal> channels(info_.channels, Signal(count));
    for (int channel = 0; channel < info_.channels; ++channel) {
      for (std::int64_t i = 0; i < count; ++i)
        channels[channel][i] = interleaved[i * info_.channels + channel];
    }
    return channels;
  }

 private:
  int subtype() const { return info_.format & SF_FORMAT_SUBMASK; }

  // A lossy decoder promises neither its length nor where a seek lands, and a pair must stay aligned.
  bool seeks_exactly() const {
    constexpr std::array<int, 9> kPlain = {SF_FORMAT_PCM_S8, SF_FORMAT_PCM_U8, SF_FORMAT_PCM_16,
                                           SF_FORMAT_PCM_24, SF_FORMAT_PCM_32, SF_FORMAT_FLOAT,
                                           SF_FORMAT_DOUBLE, SF_FORMAT_ULAW,   SF_FORMAT_ALAW};
    return info_.seekable && info_.frames != SF_COUNT_MAX && std::ranges::count(kPlain, subtype()) > 0;
  }

  // libsndfile shortens a cut-off WAV or AIFF file without an error, and says so only in its log.
  bool header_promises_more() const {
    constexpr long long kUnknownSize = 0x7f000000;  // from here up: what programs write into a pipe
    std::array<char, 4096> log{};
    sf_command(handle_.get(), SFC_GET_LOG_INFO, log.data(), log.size() - 1);
    return std::ranges::any_of(std::array{"data : ", "SSND : "}, [&](const char* chunk) {
      const char* line = std::strstr(log.data(), chunk);
      long long promised = 0;
      long long found = 0;
      return line && std::sscanf(line, "%*s : %lld (should be %lld)", &promised, &found) == 2 &&
             promised > found && promised < kUnknownSize;
    });
  }

  // From the start of the file.
  bool skip(std::int64_t frames) {
    return seeks_exactly() ? sf_seek(handle_.get(), frames, SEEK_SET) == frames : discard(frames) == frames;
  }

  std::int64_t discard(std::int64_t most) {
    Signal block(std::min(most, kBlockFrames) * info_.channels);
    std::int64_t done = 0;
    while (done < most) {
      const sf_count_t count =
          sf_readf_float(handle_.get(), block.data(), std::min(most - done, kBlockFrames));
      if (count <= 0) break;
      done += count;
    }
    return done;
  }

  std::string path_;
  SF_INFO info_{};
  Handle handle_;
};

int output_format(const fs::path& path, Encoding encoding) {
  const int integers = encoding == Encoding::kInteger16 ? SF_FORMAT_PCM_16 : SF_FORMAT_PCM_24;
  const std::string extension = lower_extension(path.filename().string());
  if (extension == ".flac") return SF_FORMAT_FLAC | integers;
  if (extension == ".wav") return SF_FORMAT_WAV | (encoding == Encoding::kFloat ? SF_FORMAT_FLOAT : integers);
  throw UserError("cannot write {}: its name must end in .wav or .flac", path.string());
}

void encode(Fd fd, const fs::path& path, const Recording& recording) {
  const int channels = std::ssize(recording.channels);
  const std::int64_t frames = std::ssize(recording.channels.front());
  Signal interleaved(frames * channels);
  for (std::int64_t i = 0; i < frames; ++i) {
    for (int channel = 0; channel < channels; ++channel) {
      interleaved[i * channels + channel] = recording.channels[channel][i];
    }
  }
  SF_INFO info{
      .samplerate = recording.rate, .channels = channels, .format = output_format(path, recording.encoding)};
  Handle handle = open_handle(std::move(fd), SFM_WRITE, info, path);
  // Clipping also makes writing scale by 32768, as reading does.
  sf_command(handle.get(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
  if (sf_writef_float(handle.get(), interleaved.data(), frames) != frames) {
    throw UserError("cannot write {}: {}", path.string(), sf_strerror(handle.get()));
  }
  if (sf_close(handle.release()) != 0) throw_errno("cannot write {}", path.string());
}

}  // namespace

bool is_audio_name(std::string_view name) {
  return std::ranges::count(kExtensions, lower_extension(name)) > 0;
}

std::string audio_extensions() { return fmt::format("{}", fmt::join(kExtensions, " ")); }

AudioFile inspect_audio(const fs::path& path) {
  Decoder decoder(path);
  return {path, decoder.count_frames(), decoder.rate()};
}

Signal read_mono(const AudioFile& file, int rate, std::int64_t start, std::int64_t count) {
  // The two rates share a sample once a period. Reading whole periods, with a margin for the resampling
  // filter, gives the samples that resampling the whole file would.
  constexpr std::int64_t kFilterReach = 256;  // in samples of the lower rate
  const int periods_per_second = std::gcd(file.rate, rate);
  const std::int64_t stored_period = file.rate / periods_per_second;
  const std::int64_t period = rate / periods_per_second;
  const std::int64_t margin = file.rate == rate ? 0 : kFilterReach / std::min(period, stored_period) + 2;
  const std::int64_t first_period = std::max<std::int64_t>(start / period - margin, 0);
  const std::int64_t first = first_period * stored_period;
  const std::int64_t end = std::min(((start + count) / period + margin) * stored_period, file.frames);
  if (first >= end) return Signal(count);

  std::vector<Signal> channels = Decoder(file.path).read(first, end - first);
  Signal mono = std::move(channels.front());
  for (std::size_t i = 1; i < channels.size(); ++i) add(mono, channels[i]);
  if (channels.size() > 1) scale(mono, 1.0 / channels.size());
  if (file.rate != rate) mono = resample(mono, file.rate, rate);

  const std::int64_t lead = start - first_period * period;
  mono.resize(lead + count);
  mono.erase(mono.begin(), mono.begin() + lead);
  return mono;
}

Recording read_recording(const fs::path& path) {
  const AudioFile file = inspect_audio(path);
  Decoder decoder(path);
  return {file.rate, decoder.encoding(), decoder.read(0, file.frames)};
}

void require_writable_format(const fs::path& path) { output_format(path, Encoding::kInteger16); }

void write_recording(const fs::path& path, const Recording& recording) {
  AtomicFile file(path);
  Fd copy(fcntl(file.fd(), F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot write {}", path.string());
  encode(std::move(copy), path, recording);
  file.commit(Sync::kNo);
}

}  // namespace rebatch
