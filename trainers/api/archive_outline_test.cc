#include "trainers/api/archive_outline.h"

#include <ATen/ops/ones.h>
#include <torch/serialize/archive.h>

#include <sstream>

#include "base/testing.h"

namespace lockstep::trainers {
namespace {

TEST(ArchiveOutline, BringsEachKindOfValueBackWithoutCopyingATensor) {
  const at::Tensor moment = at::ones({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast);
  torch::serialize::OutputArchive out, nested;
  const std::map<std::string, c10::IValue> values = {{"none", {}},
                                                     {"flag", true},
                                                     {"step", int64_t{1} << 60},
                                                     {"rate", -INFINITY},
                                                     {"betas", std::tuple(0.9, 0.999)},
                                                     {"history", std::vector{0.1, 0.2}},
                                                     {"name", "é"}};
  for (const auto& [key, value] : values) out.write(key, value);
  nested.write("moment", moment);
  out.write("state", nested);
  torch::serialize::InputArchive in = Reopened(out), inner;
  const ArchiveParts parts = TakeApart(in);
  EXPECT_EQ(EmptyTensorsOf(parts.outline).at(0).tensor.strides(), moment.strides());

  in = PutTogether(parts);
  for (c10::IValue read; const auto& [key, value] : values) {
    in.read(key, read);
    EXPECT_EQ(read, value) << key;
  }
  at::Tensor read;
  in.read("state", inner);
  inner.read("moment", read);
  EXPECT_TRUE(read.is_same(moment));
}

TEST(ArchiveOutline, OpensNoFileThatHoldsCode) {
  torch::jit::Module module("__torch__.Module");
  module.register_attribute("default", c10::IntType::get(), 1);
  const auto file = [&module] {
    std::ostringstream bytes;
    module.save(bytes);
    return bytes.str();
  };
  EXPECT_THAT(OpenPlainArchive(file()).keys(), testing::ElementsAre("default"));
  module.define("def forward(self):\n  return 1\n");
  EXPECT_THAT([&] { OpenPlainArchive(file()); }, testing::ThrowsMessage<c10::Error>(testing::HasSubstr("holds code")));
}

}  // namespace
}  // namespace lockstep::trainers
