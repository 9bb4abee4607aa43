#include "trainers/audio/index.h"

#include <sys/stat.h>

#include "tests/audio/fixture.h"

namespace rebatch {
namespace {

class IndexTest : public AudioFolder {
 protected:
  // Each as "name:frames".
  std::vector<std::string> indexed(Recheck recheck = Recheck::kFiles) const {
    const AudioIndex index = index_audio(root / "set", recheck);
    std::vector<std::string> files;
    for (const AudioFile& file : index.files)
      files.push_back(fmt::format("{}:{}", index.name(file), file.frames));
    return files;
  }

  // So that the next change has a later time, however coarse the file system's clock.
  void age(const std::string& name) const {
    fs::last_write_time(root / name, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
};

TEST_F(IndexTest, FindsAudioInFoldersAsPeopleHaveThem) {
  save("set/b é.WAV", hiss(1));
  save("set/latin\xe9.wav", hiss(2));
  save("set/sub/a.flac", hiss(3), 16000, SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
  fs::create_symlink(save("elsewhere/c.wav", hiss(4)), root / "set/link.wav");
  fs::create_symlink(root / "elsewhere", root / "set/more");
  fs::create_symlink(root, root / "set/sub/up");
  fs::create_symlink(root / "set", root / "elsewhere/back");
  for (const char* litter : {"._b.wav", ".DS_Store", "index.csv"})
    replace_file(root / "set" / litter, "x", Sync::kNo);
  for (const Recheck recheck : {Recheck::kFiles, Recheck::kFolders}) {
    EXPECT_THAT(indexed(recheck),
                ElementsAre("b é.WAV:1", "latin\xe9.wav:2", "link.wav:4", "more/c.wav:4", "sub/a.flac:3"));
  }
}

TEST_F(IndexTest, OpensOnlyWhatChanged) {
  save("set/a.wav", hiss(1));
  save("set/b.wav", hiss(2));
  indexed();
  EXPECT_THAT(printed(), AllOf(HasSubstr("indexing set [####################] 2/2"), Not(HasSubstr("\r"))));
  indexed();
  EXPECT_EQ(printed(), "");
  save("set/b.wav", hiss(5));
  EXPECT_THAT(indexed(), ElementsAre("a.wav:1", "b.wav:5"));
  EXPECT_THAT(printed(), HasSubstr("1/1"));
}

TEST_F(IndexTest, TheQuickCheckLooksAtFoldersAndNotAtFiles) {
  save("set/sub/a.wav", hiss(1));
  age("set/sub");
  EXPECT_THAT(indexed(Recheck::kFolders), ElementsAre("sub/a.wav:1"));
  save("set/sub/a.wav", hiss(3));
  EXPECT_THAT(indexed(Recheck::kFolders), ElementsAre("sub/a.wav:1"));
  save("set/sub/b.wav", hiss(2));
  EXPECT_THAT(indexed(Recheck::kFolders), ElementsAre("sub/a.wav:3", "sub/b.wav:2"));
}

TEST_F(IndexTest, NamesEveryBadFileAtEveryStart) {
  save("set/good.wav", hiss(10));
  save("set/none.wav", {});
  replace_file(root / "set/empty.wav", "", Sync::kNo);
  replace_file(root / "set/page.wav", "<html>not found, and long enough for a header</html>", Sync::kNo);
  fs::create_symlink(root / "gone", root / "set/link.wav");
  ASSERT_EQ(mkfifo((root / "set/pipe.wav").c_str(), 0600), 0);
  for (const Recheck recheck : {Recheck::kFiles, Recheck::kFolders}) {
    EXPECT_THAT(
        refusal([&] { indexed(recheck); }),
        AllOf(HasSubstr("none.wav holds no samples"), HasSubstr("empty.wav is empty"),
              HasSubstr("page.wav cannot be read as audio"), HasSubstr("link.wav cannot be read: No such"),
              HasSubstr("pipe.wav is not a file"), Not(HasSubstr("good.wav"))));
  }
}

TEST_F(IndexTest, RefusesAFolderWithoutAudio) {
  EXPECT_THAT(refusal([&] { indexed(); }), HasSubstr("cannot list the folder"));
  fs::create_directory(root / "set");
  EXPECT_THAT(refusal([&] { indexed(); }), HasSubstr("holds no audio files (.wav"));
}

TEST_F(IndexTest, RebuildsADamagedCache) {
  save("set/a.wav", hiss(1));
  indexed();
  printed();
  for (const auto& entry : fs::recursive_directory_iterator(root / "cache")) {
    if (entry.is_regular_file()) fs::resize_file(entry, entry.file_size() - 1);
  }
  EXPECT_THAT(indexed(Recheck::kFolders), ElementsAre("a.wav:1"));
  EXPECT_THAT(printed(), HasSubstr("1/1"));
}

TEST_F(IndexTest, WorksWithoutACache) {
  save("set/a.wav", hiss(1));
  replace_file(root / "cache", "a file in the folder's place", Sync::kNo);
  EXPECT_THAT(indexed(), ElementsAre("a.wav:1"));
  EXPECT_THAT(printed(), HasSubstr("cannot be written"));
}

}  // namespace
}  // namespace rebatch
