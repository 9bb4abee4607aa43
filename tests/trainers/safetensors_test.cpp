#include <gtest/gtest.h>

#include "common/error.h"
#include "tests/temporary_tree.h"
#include "trainers/engine/storage/stamp.h"

namespace rebatch {
namespace {

std::string written_state(const TemporaryTree& tree, const Metadata& metadata) {
  AtomicFile file(tree.root() / "state");
  write_safetensors(file, {{"b", "F32", {2}, "12345678"}, {"a", "F32", {1, 1}, "abcd"}}, metadata, [] {});
  file.commit(Sync::kNo);
  return read_file(tree.root() / "state").value();
}

}  // namespace

TEST(Safetensors, ReadsWhatItWrote) {
  const TemporaryTree tree;
  written_state(tree, Stamp{"id", 2, 30, {{"model.hidden", 4}}, 0.1}.metadata());
  const SafetensorsFile file(tree.root() / "state");
  file.verify();
  EXPECT_EQ(file.tensors().at("a").bytes, "abcd");
  EXPECT_EQ(Stamp::of(file).step, 30);
  EXPECT_EQ(Stamp::of(file).valid_loss, 0.1);
}

TEST(Safetensors, AFileThatBypassesTheCacheIsWhole) {
  const TemporaryTree tree;
  std::string data(5'000'004, '\0');
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i % 251);
  AtomicFile file(tree.root() / "state");
  file.bypass_cache();
  write_safetensors(file, {{"a", "F32", {1'250'001}, data}}, {}, [] {});
  file.commit(Sync::kNo);
  const SafetensorsFile written(tree.root() / "state");
  written.verify();
  EXPECT_TRUE(written.tensors().at("a").bytes == data);
}

TEST(Safetensors, EveryFlippedBitAndEveryCutIsFound) {
  const TemporaryTree tree;
  const std::string whole = written_state(tree, Stamp{"id", 2, 30, Json::object()}.metadata());
  const auto open = [&](const std::string& bytes) {
    const SafetensorsFile file(tree.put("state", bytes));
    Stamp::of(file);
    file.verify();
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    EXPECT_THROW(open(whole.substr(0, at)), DamagedFile) << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << bit));
      EXPECT_THROW(open(flipped), DamagedFile) << at;
    }
  }
}

TEST(Safetensors, ALaterFormatIsRefusedAndNotTakenForDamage) {
  const TemporaryTree tree;
  written_state(tree, {{"rebatch_format", "2"}});
  EXPECT_THROW(Stamp::of(SafetensorsFile(tree.root() / "state")), UserError);
}

}  // namespace rebatch
