// Training on a user's own images and arrays, and what `eval` and --init keep of it.

#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "base/testing.h"
#include "data/test_files.h"
#include "experiments/run/run_record.h"
#include "models/io/safetensors.h"
#include "tests/program.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using data::Content;
using data::Npy;
using data::Put;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// A model tells these classes apart by brightness alone, so it fails under another normalization.
class OwnData : public testing::Test {
 protected:
  void SetUp() override {
    Put(folder_ / "small.toml",
        "dataset = 'image-folder'\nreplicas = 2\nprocesses = 1\nbatch_size = 4\nepochs = 6\nlr = 0.05\nnormalize = "
        "true");
    for (const std::string split : {"train", "test"}) {
      PutImages("three/" + split, {"dark", "light", "mid"});
      PutImages("two/" + split, {"light", "mid"});
    }
  }

  void PutImages(const std::string& below, const Words& classes) const {
    for (const std::string& name : classes) {
      for (int image = 0; image < 16; ++image) {
        std::string pixels(36, '\0');
        for (int i = 0; i < 36; ++i)
          pixels[i] = (name == "dark" ? 22 : name == "mid" ? 117 : 212) + (image + 7 * i) % 16;
        Put(folder_ / below / name / absl::StrCat(image, ".pgm"), "P5 6 6 255\n" + pixels);
      }
    }
  }

  // Eight images with the labels 0 and 1.
  void PutArrays(const std::string& below, const std::string& images, const std::string& split = "train") const {
    Put(folder_ / below / ("x_" + split + ".npy"), images);
    Put(folder_ / below / ("y_" + split + ".npy"), Npy("|u1", "8,", std::string("\0\1\0\1\0\1\0\1", 8)));
  }

  std::string Says(const Words& words, int status = 0) const {
    const Outcome outcome = Lockstep(words, folder_);
    EXPECT_EQ(outcome.status, status) << outcome.output;
    return outcome.output;
  }
  std::string Train(const std::string& out, const Words& flags, int status = 0) const {
    return Says(Words{"train", "small.toml", "--out=" + out} + flags, status);
  }
  experiments::RunRecord Run(const std::string& name) const { return experiments::ReadRun(folder_ / name).value(); }

  // As the first release wrote it.
  void ForgetOptionalFields(const std::string& run) const {
    nlohmann::json summary = nlohmann::json::parse(Content(folder_ / run / "summary.json"));
    for (const char* key : {"class_names", "channel_means", "channel_deviations"}) summary.erase(key);
    Put(folder_ / run / "summary.json", summary.dump());
  }

  fs::path folder_ = ScratchFolder();
};

TEST_F(OwnData, GivesTheSameBitsWhenStreamed) {
  const Words flags = {"--data-dir=three", "--crop-padding=1", "--flip"},
              crops = {"--data-dir=three", "--resized-crop=0.2"};
  Train("held", flags);
  Train("streamed", flags + Words{"--stream", "--processes=2"});
  EXPECT_EQ(ResultOf(folder_ / "held"), ResultOf(folder_ / "streamed"));
  Train("cropped", crops);
  Train("cropped2", crops + Words{"--processes=2"});
  EXPECT_EQ(ResultOf(folder_ / "cropped"), ResultOf(folder_ / "cropped2"));
  Train("whole", {"--data-dir=three"});
  EXPECT_NE(ResultOf(folder_ / "cropped"), ResultOf(folder_ / "whole"));
  EXPECT_THAT(Train("both", flags + crops, 2), HasSubstr("two ways to crop"));
}

TEST_F(OwnData, EvalUsesTheRunsClassesAndNormalization) {
  Train("run", {"--data-dir=three"});
  EXPECT_THAT(Run("run").summary.class_names, ElementsAre("dark", "light", "mid"));
  const auto all_right =
      AllOf(HasSubstr("32 test images"), HasSubstr("accuracy 100.00%"), HasSubstr("0         -  dark"));
  EXPECT_THAT(Says({"eval", "run", "--data-dir=two"}), all_right);
  EXPECT_THAT(Says({"eval", "small.toml", "--weights=run/model.safetensors", "--data-dir=two"}), all_right);
  // Loose weights go by the data that the experiment's file names.
  fs::copy_file(folder_ / "run/model.safetensors", folder_ / "loose.safetensors");
  const Words loose = {"--weights=loose.safetensors", "--data-dir=two"};
  EXPECT_THAT(Says(Words{"eval", "run/config.toml"} + loose), all_right);
  EXPECT_THAT(Says(Words{"eval", "small.toml"} + loose, 2), HasSubstr("Name the training data in that file"));
  EXPECT_THAT(Says({"eval", "run", "--data-dir=two/test"}), all_right) << "Class folders alone.";
  PutImages("one/test", {"mid"});
  EXPECT_THAT(Says({"eval", "run", "--data-dir=one"}), HasSubstr("accuracy 100.00%"));
  PutImages("other", {"Mid"});
  EXPECT_THAT(Says({"eval", "run", "--data-dir=other"}, 2), HasSubstr("the class 'Mid', which run was not trained on"));

  ForgetOptionalFields("run");
  EXPECT_THAT(Says({"eval", "run", "--data-dir=two"}), all_right);
  fs::remove_all(folder_ / "three");
  EXPECT_THAT(Says({"eval", "run", "--data-dir=two"}, 2), HasSubstr("did not record its normalization"));
}

TEST_F(OwnData, ClassNamesNeedNotBeUtf8) {
  for (const std::string split : {"three/train/", "three/test/", "two/test/"}) {
    fs::rename(folder_ / split / "light", folder_ / split / "\xe4");
    fs::rename(folder_ / split / "mid", folder_ / split / "\xf6");
  }
  Train("run", {"--data-dir=three"});
  EXPECT_THAT(Says({"eval", "run", "--data-dir=two/test"}), HasSubstr("accuracy 100.00%"));
}

TEST_F(OwnData, InitKeepsThemAcrossAResume) {
  Train("run", {"--data-dir=three"});
  const Words tune = {"--data-dir=two", "--init=run/model.safetensors", "--lr=1e-9"};
  Train("whole", tune + Words{"--epochs=2"});
  EXPECT_EQ(Run("whole").epochs.at(0).test_accuracy, 1);
  EXPECT_EQ(Run("whole").summary.class_names, Run("run").summary.class_names);
  EXPECT_EQ(Run("whole").summary.channel_means, Run("run").summary.channel_means);
  EXPECT_THAT(Train("raw", {"--data-dir=two", "--init=run", "--no-normalize", "--epochs=1"}),
              HasSubstr("was trained with normalization, unlike this run"));

  Train("halves", tune + Words{"--epochs=1"});
  Says({"train", "--resume=run", "--epochs=7"});
  const Words go_on = {"train", "--resume=halves", "--epochs=2", "--processes=2"};
  EXPECT_THAT(Says(go_on, 2), HasSubstr("run/model.safetensors is not the file that the run started with"));
  fs::remove_all(folder_ / "run");
  Says(go_on);
  EXPECT_EQ(ResultOf(folder_ / "halves"), ResultOf(folder_ / "whole"));
}

TEST_F(OwnData, InitTakesWeightsOfACompiledModel) {
  Train("run", {"--data-dir=three"});
  const std::string file = Content(folder_ / "run/model.safetensors");
  for (int index = 0; const char* prefix : {"_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
    models::Safetensors weights = models::ParseSafetensors(file).value();
    for (models::StoredTensor& tensor : weights.tensors) tensor.name.insert(0, prefix);
    Put(folder_ / "compiled.safetensors", models::Serialize(weights));
    const std::string out = absl::StrCat("tuned", index++);
    Train(out, {"--data-dir=three", "--init=compiled.safetensors", "--lr=0", "--epochs=1"});
    EXPECT_EQ(Run(out).summary.weights_sha256, Run("run").summary.weights_sha256) << prefix;
  }
}

TEST_F(OwnData, TrainsOnEveryFormatAndOnNamedSplits) {
  Train("formats", {"--data-dir=" + fs::absolute("data/testdata/formats").string(), "--epochs=1"});
  PutImages("named/seg_train", {"dark", "light", "mid"});
  PutImages("named/seg_test", {"dark", "light", "mid"});
  Train("run", {"--data-dir=named"});
  EXPECT_THAT(Run("run").summary.class_names, ElementsAre("dark", "light", "mid"));
  EXPECT_EQ(Run("run").epochs.back().test_accuracy, 1);
}

TEST_F(OwnData, FloatsTrainAsThePixelsThatTheyAreNormalizedFrom) {
  std::string pixels;
  for (int i = 0; i < 8 * 36; ++i) pixels += static_cast<char>(i * i % 251);
  PutArrays("bytes", Npy("|u1", "8, 6, 6", pixels));
  Train("from_bytes", {"--dataset=numpy", "--data-dir=bytes", "--flip"});
  const experiments::Summary summary = Run("from_bytes").summary;
  std::vector<float> floats;
  for (const uint8_t pixel : pixels)
    floats.push_back((pixel / 255.0F - summary.channel_means.at(0)) / summary.channel_deviations.at(0));
  PutArrays("floats", Npy("<f4", "8, 6, 6", data::FloatBytes(floats)));
  Train("from_floats", {"--dataset=numpy", "--data-dir=floats", "--flip", "--no-normalize"});
  EXPECT_EQ(ResultOf(folder_ / "from_floats"), ResultOf(folder_ / "from_bytes"));
  EXPECT_THAT(Says({"eval", "from_floats"}), HasSubstr("The run trained on them"));
}

TEST_F(OwnData, ArraysFollowTheirLayoutAndClasses) {
  PutArrays("bands", Npy("|u1", "8, 6, 16, 16", std::string(8 * 6 * 256, 'x')));
  const Words bands = {"--dataset=numpy", "--data-dir=bands", "--epochs=1"};
  Train("six", bands);
  EXPECT_EQ(Run("six").summary.channel_means.size(), 6);
  Train("sixteen", bands + Words{"--array-layout=channels-last"});
  EXPECT_EQ(Run("sixteen").summary.channel_means.size(), 16);
  // The first release had no such setting, and read this shape so.
  ForgetOptionalFields("sixteen");
  const fs::path config = folder_ / "sixteen/config.toml";
  Put(config, absl::StrReplaceAll(Content(config), {{"array_layout", "# array_layout"}}));
  Says({"eval", "sixteen"});
  Says({"train", "--resume=sixteen", "--epochs=2"});

  PutArrays("bands", Content(folder_ / "bands/x_train.npy"), "test");
  Put(folder_ / "bands/y_test.npy", Npy("|u1", "8,", "\1\1\1\1\1\1\1\2"));
  EXPECT_THAT(Train("run", bands, 2), HasSubstr("--classes"));
  Train("run", bands + Words{"--classes=3"});
  EXPECT_THAT(Says({"eval", "run"}), HasSubstr("8 test images"));
}

}  // namespace
}  // namespace lockstep::tools
