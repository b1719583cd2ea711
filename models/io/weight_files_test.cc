#include "models/io/weight_files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/files.h"
#include "base/sha256.h"
#include "base/testing.h"

namespace lockstep::models {
namespace {

using testing::HasSubstr;

class WeightFiles : public testing::Test {
 protected:
  const Safetensors content_ = {
      {{"z", "F32", {2}, "12345678"}, {"empty", "F32", {0}, ""}, {"a", "U8", {3}, "abc"}, {"b", "U8", {1}, "d"}},
      {{"format", "pt"}}};
  const WeightStream weights_ = {content_,
                                 [this](size_t index) { return Blob{.bytes = content_.tensors[index].bytes}; }};
  const std::string digest_ = Sha256Of(Serialize(content_));
  const std::filesystem::path folder_ = ScratchFolder(), path_ = folder_ / "model.safetensors";
};

TEST_F(WeightFiles, HaveOneDigestInAnyLayout) {
  EXPECT_EQ(DigestOf(weights_), digest_);
  for (const size_t most_bytes : {100, 8, 1}) {
    EXPECT_EQ(WriteWeightFiles(path_, weights_, most_bytes).value(), digest_);
    EXPECT_EQ(std::filesystem::exists(path_), most_bytes == 100);
    EXPECT_EQ(DigestOfWeightFiles(path_).value(), digest_);
    EXPECT_EQ(OpenWeightFiles(path_).value().read(2).bytes, "abc");
  }
}

TEST_F(WeightFiles, NameTheFileThatIsMissingOrDamaged) {
  ASSERT_OK(WriteWeightFiles(path_, weights_, 8).status());
  const std::filesystem::path second = folder_ / "model-00002-of-00002.safetensors";
  EXPECT_THAT(ReadFile(folder_ / "model.safetensors.index.json").value(),
              HasSubstr(R"("a": "model-00002-of-00002.safetensors")"));
  std::filesystem::resize_file(second, 20);
  EXPECT_THAT(OpenWeightFiles(path_).status().message(), HasSubstr("00002.safetensors is cut short"));
  std::filesystem::remove(second);
  EXPECT_THAT(DigestOfWeightFiles(path_).status().message(), HasSubstr("00002.safetensors: No such file"));
  ASSERT_OK(WriteFileAtomically(folder_ / "model.safetensors.index.json", "{}"));
  EXPECT_THAT(OpenWeightFiles(path_).status().message(), HasSubstr("index.json is damaged"));
}

}  // namespace
}  // namespace lockstep::models
