#include "models/io/safetensors.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"
#include "base/testing.h"

namespace lockstep::models {
namespace {

TEST(Safetensors, BadFilesGetTheirCause) {
  const auto file = [](const std::string& tensors) {
    const std::string header = "{" + tensors + "}";
    return static_cast<char>(header.size()) + std::string(7, '\0') + header + "12345678";
  };
  const auto entry = [](const char* name, const char* shape, const char* offsets, const char* dtype = "F32") {
    return absl::StrCat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets,
                        "}");
  };
  EXPECT_EQ(ParseSafetensors(file(entry("a", "[]", "[4,8]"))).value().tensors[0].bytes.size(), 4);
  EXPECT_THAT(ParseSafetensors(""), FailsWith("is empty"));
  EXPECT_THAT(ParseSafetensors("<!DOCTYPE html>"), FailsWith("not a safetensors file"));
  EXPECT_THAT(ParseSafetensors("PK\x03\x04 and so on"), FailsWith("torch.save"));
  EXPECT_THAT(ParseSafetensors(file(entry("a", "[3]", "[0,12]"))), FailsWith("cut short"));
  EXPECT_THAT(ParseSafetensors(file(entry("a", "[-2]", "[0,8]"))), FailsWith("no valid shape"));
  EXPECT_THAT(ParseSafetensors(file(entry("a", "[1073741824,1073741824,4]", "[0,0]"))), FailsWith("does not fit"));
  EXPECT_THAT(ParseSafetensors(file(entry("a", "[8]", "[0,8]", "F8_E4M3"))), FailsWith("F8_E4M3"));
  EXPECT_THAT(ParseSafetensors(file(entry("a", "[2]", "[0,8]") + "," + entry("b", "[1]", "[4,8]"))),
              FailsWith("overlap"));
}

TEST(Safetensors, HasNoLimitOfTwoGibibytes) {
  constexpr int64_t kSize = int64_t{3} << 30;
  // Memory that is never touched takes no room.
  char* const file = static_cast<char*>(
      mmap(nullptr, kSize + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(file, MAP_FAILED);
  std::string header;
  PiecesOf({.tensors = {{"state", "U8", {kSize}, {file, kSize}}}}, header);
  header.copy(file, header.size());
  EXPECT_OK(ParseSafetensors({file, header.size() + kSize}).status());
  munmap(file, kSize + 4096);
}

}  // namespace
}  // namespace lockstep::models
