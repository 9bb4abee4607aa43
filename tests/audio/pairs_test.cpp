#include "trainers/audio/pairs.h"

#include "tests/audio/fixture.h"

namespace rebatch {
namespace {

class PairsTest : public AudioFolder {
 protected:
  void save_all(std::initializer_list<const char*> names) const {
    for (const char* name : names) save(name, hiss(30));
  }

  PairSet load(const std::string& folder, Matching matching = Matching::kName) const {
    return load_pairs(root / folder, matching, Recheck::kFiles);
  }

  std::vector<std::string> noisy_names(const std::string& folder, Matching matching = Matching::kName) const {
    std::vector<std::string> names;
    for (const AudioPair& pair : load(folder, matching).pairs)
      names.push_back(fs::relative(pair.noisy.path, root));
    return names;
  }
};

TEST_F(PairsTest, DnsPairsByIdWithinEachSubfolder) {
  save_all({"clean/dry/clean_fileid_1.wav", "clean/dry/clean_fileid_11.wav", "clean/wet/clean_fileid_1.wav",
            "noisy/dry/z_snr3_fileid_1.wav", "noisy/dry/a.b_fileid_11.wav", "noisy/wet/m_fileid_1.wav",
            "noise/noise_fileid_1.wav"});
  EXPECT_THAT(noisy_names(""), ElementsAre("noisy/dry/z_snr3_fileid_1.wav", "noisy/dry/a.b_fileid_11.wav",
                                           "noisy/wet/m_fileid_1.wav"));
}

TEST_F(PairsTest, ValentiniSetsAreChosenByTheirCleanFolder) {
  save_all({"clean_testset_wav/p232_001.wav", "noisy_testset_wav/p232_001.wav"});
  EXPECT_THAT(noisy_names(""), ElementsAre("noisy_testset_wav/p232_001.wav"));
  save_all({"clean_trainset_28spk_wav/p226_001.wav", "noisy_trainset_28spk_wav/p226_001.WAV"});
  EXPECT_THAT(noisy_names("clean_trainset_28spk_wav/"), ElementsAre("noisy_trainset_28spk_wav/p226_001.WAV"));
  EXPECT_THAT(refusal([&] { load(""); }), AllOf(HasSubstr("name one of these"),
                                                HasSubstr("clean_testset_wav"), HasSubstr("clean_trainset")));
}

TEST_F(PairsTest, AWrongFolderGetsACure) {
  save_all({"speech/a.wav"});
  EXPECT_THAT(refusal([&] { load("speech"); }), HasSubstr("rebatch-train mix"));
  EXPECT_THAT(refusal([&] { load("absent"); }), HasSubstr("cannot open the data folder"));
}

TEST_F(PairsTest, NamesEveryFileThatIsNotOneOfAPair) {
  save_all({"clean/lone.wav", "noisy/stray.wav", "clean/short.wav", "clean/clean_fileid_1.wav",
            "noisy/a_fileid_1.wav", "noisy/b_fileid_1.wav"});
  save("noisy/short.wav", hiss(29));
  EXPECT_THAT(refusal([&] { load(""); }),
              AllOf(HasSubstr("lone.wav has no partner"), HasSubstr("stray.wav has no partner"),
                    HasSubstr("short.wav (29 at 16000 Hz) differ in length"),
                    HasSubstr("b_fileid_1.wav are both fileid_1")));
}

TEST_F(PairsTest, TwinsMayDifferInRate) {
  save("clean/a.wav", hiss(1000), 44100);
  save("noisy/a.wav", hiss(362));
  EXPECT_EQ(load("").pairs.at(0).length_at(16000), 362);
}

TEST_F(PairsTest, SortedOrderPairsNamesThatDiffer) {
  save_all({"clean/c1.wav", "clean/c2.wav", "noisy/n1.wav", "noisy/n2.wav"});
  EXPECT_THAT(noisy_names("", Matching::kSort), ElementsAre("noisy/n1.wav", "noisy/n2.wav"));
  save_all({"noisy/n3.wav"});
  EXPECT_THAT(refusal([&] { load("", Matching::kSort); }), HasSubstr("has 2 files"));
}

TEST_F(PairsTest, TheFingerprintFollowsTheFilesAndNotTheirPlace) {
  save_all({"a/clean/1.wav", "a/noisy/1.wav"});
  fs::copy(root / "a", root / "b", fs::copy_options::recursive);
  EXPECT_EQ(load("a").fingerprint, load("b").fingerprint);
  save_all({"b/clean/2.wav", "b/noisy/2.wav"});
  EXPECT_NE(load("a").fingerprint, load("b").fingerprint);
}

}  // namespace
}  // namespace rebatch
