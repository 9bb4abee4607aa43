#include "trainers/models/stargan/image_sets.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "trainers/audio/index.h"
#include "trainers/image/image_file.h"

namespace rebatch::stargan {
namespace {

enum Purpose : std::uint64_t { kChoice, kPartner, kAugment, kLatents = kAugment + 3 };

// As torchvision's RandomResizedCrop.
Region random_crop(const Image& image, Random& random) {
  constexpr int kTries = 10;
  constexpr double kLeastArea = 0.8;
  constexpr double kNarrowest = 0.9;
  constexpr double kWidest = 1.1;
  for (int i = 0; i < kTries; ++i) {
    const double area = image.width * image.height * random.uniform(kLeastArea, 1);
    const double aspect = std::exp(random.uniform(std::log(kNarrowest), std::log(kWidest)));
    const std::int64_t width = std::llround(std::sqrt(area * aspect));
    const std::int64_t height = std::llround(std::sqrt(area / aspect));
    if (width <= image.width && height <= image.height) {
      return {random.below(image.width - width + 1), random.below(image.height - height + 1), width, height};
    }
  }
  const std::int64_t width = std::min<std::int64_t>(image.width, std::llround(image.height * kWidest));
  const std::int64_t height = std::min<std::int64_t>(image.height, std::llround(image.width / kNarrowest));
  return {(image.width - width) / 2, (image.height - height) / 2, width, height};
}

Region whole(const Image& image) { return {0, 0, image.width, image.height}; }

at::Tensor square_of(const Image& image, const Region& region, std::int64_t side, bool mirrored) {
  const Image square = resize(image, region, side, side);
  at::Tensor bytes = at::empty({side, side, Image::kChannels}, at::kByte);
  std::uint8_t* next = bytes.data_ptr<std::uint8_t>();
  for (std::int64_t y = 0; y < side; ++y) {
    for (std::int64_t x = 0; x < side; ++x) {
      next = std::copy_n(square.at(mirrored ? side - 1 - x : x, y), Image::kChannels, next);
    }
  }
  return bytes;
}

struct Pick {
  std::int64_t domain;
  std::int64_t index;
};

class DomainImages final : public Dataset {
 public:
  DomainImages(const fs::path& folder, const Options& options, Scan scan, std::optional<std::int64_t> count)
      : folder_(folder), options_(options), count_(count) {
    const auto decode = [](const fs::path& path, IndexEntry& entry) {
      entry.frames = std::ssize(read_image(path).pixels);
    };
    for (const std::string& domain : options.domains) {
      files_.push_back(index_files(folder / domain,
                                   scan == Scan::kVerify ? Recheck::kFiles : Recheck::kFolders, image_kind(),
                                   decode));
      total_ += std::ssize(files_.back());
    }
  }

  std::int64_t size() const override { return std::min(total_, count_.value_or(total_)); }

  Example read(std::int64_t index) const override {
    const Pick source = pick(index);
    const std::int64_t target = (source.domain + 1 + source.index % (domains() - 1)) % domains();
    const at::Tensor reference = load_image(path({target, source.index % images_in(target)}), side());
    const at::Tensor latent =
        draw_latent({kLatents, static_cast<std::uint64_t>(index)}, options_.architecture.latent_dim);
    return {load_image(path(source), side()),
            label(source.domain),
            label(target),
            reference,
            reference,
            latent,
            latent};
  }

  // With replacement, and each domain as often as any other.
  Example draw(const Draw& draw) const override {
    Random random = draw.random(kChoice);
    const auto any = [&] {
      const std::int64_t domain = random.below(domains());
      return Pick{domain, random.below(images_in(domain))};
    };
    const Pick source = any();
    const Pick reference = any();
    const std::uint64_t pairing =
        Random{draw.sampler.seed, kPartner, static_cast<std::uint64_t>(reference.domain)}.bits();
    const Pick partner{reference.domain, permute(reference.index, images_in(reference.domain), pairing)};
    const std::int64_t latent_dim = options_.architecture.latent_dim;
    return {augmented(source, draw.random(kAugment)),
            label(source.domain),
            label(reference.domain),
            augmented(reference, draw.random(kAugment + 1)),
            augmented(partner, draw.random(kAugment + 2)),
            draw_latent(draw.random(kLatents), latent_dim),
            draw_latent(draw.random(kLatents + 1), latent_dim)};
  }

  // A draw does not go by its index.
  std::string describe(std::int64_t /*index*/) const override { return "images of " + folder_.string(); }

  std::string fingerprint() const override {
    std::string listing;
    for (const std::vector<IndexEntry>& domain : files_) {
      for (const IndexEntry& file : domain) listing += fmt::format("{}/{}\n", file.name, file.bytes);
      listing += '\n';
    }
    return digest(listing);
  }

 private:
  static at::Tensor label(std::int64_t domain) { return at::scalar_tensor(domain, at::kLong); }
  std::int64_t side() const { return options_.architecture.img_size; }
  std::int64_t domains() const { return std::ssize(files_); }
  std::int64_t images_in(std::int64_t domain) const { return std::ssize(files_[domain]); }
  fs::path path(Pick pick) const {
    return folder_ / options_.domains[pick.domain] / files_[pick.domain][pick.index].name;
  }

  Pick pick(std::int64_t index) const {
    if (count_) return {index % domains(), index / domains() % images_in(index % domains())};
    Pick found{0, index};
    while (found.index >= images_in(found.domain)) found.index -= images_in(found.domain++);
    return found;
  }

  at::Tensor augmented(Pick pick, Random random) const {
    const Image image = read_image(path(pick));
    const bool mirrored = random.uniform() < 0.5;
    const bool cropped = random.uniform() < options_.randcrop_prob;
    return square_of(image, cropped ? random_crop(image, random) : whole(image), side(), mirrored);
  }

  fs::path folder_;
  Options options_;
  std::optional<std::int64_t> count_;
  std::vector<std::vector<IndexEntry>> files_;
  std::int64_t total_ = 0;
};

}  // namespace

FileKind image_kind() {
  return {"image", std::string(kImageExtensions), is_image_name, ".png", require_png_name};
}

at::Tensor load_image(const fs::path& file, std::int64_t side) {
  const Image image = read_image(file);
  return square_of(image, whole(image), side, false);
}

Image to_image(const at::Tensor& bytes) {
  Image image(bytes.size(1), bytes.size(0));
  std::ranges::copy_n(bytes.contiguous().const_data_ptr<std::uint8_t>(), bytes.numel(), image.pixels.begin());
  return image;
}

at::Tensor draw_latent(Random random, std::int64_t size) {
  std::vector<float> values(size);
  for (float& value : values) value = random.normal();
  return at::tensor(values);
}

std::unique_ptr<Dataset> open_images(const fs::path& folder, const Options& options, Scan scan,
                                     std::optional<std::int64_t> count) {
  return std::make_unique<DomainImages>(folder, options, scan, count);
}

}  // namespace rebatch::stargan
