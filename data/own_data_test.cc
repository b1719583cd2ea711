#include "base/testing.h"
#include "data/digest.h"
#include "data/formats/image.h"
#include "data/formats/resize.h"
#include "data/formats/unpack.h"
#include "data/image_source.h"
#include "data/load.h"
#include "data/size_limit.h"
#include "data/sources/image_folder.h"
#include "data/sources/numpy_data.h"
#include "data/test_files.h"
#include "data/transform.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

const fs::path kTestData = "data/testdata";

absl::StatusOr<Dataset> LoadNumpy(const fs::path& place) { return LoadDataset({.name = "numpy", .data_dir = place}); }

absl::StatusOr<Dataset> LoadImages(const fs::path& place, int64_t size = 0) {
  return LoadDataset({.name = "image-folder", .data_dir = place, .image_size = size});
}

fs::path ImageFolder(const std::string& name) {
  const fs::path root = ScratchFolder();
  RunIn(root, "tar -xzf " + ShellQuoted(fs::absolute(kTestData / "image_folders.tar.gz").string()));
  return root / name;
}

TEST(ImageFolder, GivesTorchvisionsPixelsAndOrder) {
  for (const auto& [name, size] : {std::pair("one_size"s, 0), {"any_size", 8}}) {
    const fs::path root = ImageFolder(name);
    Put(root / "train/ant/._z.jpg", "from macOS");
    Put(root / "train/.ipynb_checkpoints/a.png", "");
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadImages(root, size));
    ASSERT_OK_AND_ASSIGN(const Dataset expected, LoadNumpy(kTestData / (name + "_by_torchvision.npz")));
    EXPECT_EQ(data.train.pixels, expected.train.pixels) << name;
    EXPECT_EQ(data.digest, expected.digest) << name;
    EXPECT_THAT(data.class_names, ElementsAre("Zebra", "ant", "éléphant"));
    EXPECT_THAT(data.notes, ElementsAre(HasSubstr("Thumbs.db")));
  }
}

TEST(ImageFolder, TakesEveryFormatThatTorchvisionDoes) {
  ASSERT_OK_AND_ASSIGN(const Dataset data, LoadImages(kTestData / "formats"));
  ASSERT_OK_AND_ASSIGN(const Dataset expected, LoadNumpy(kTestData / "formats_by_torchvision.npz"));
  EXPECT_EQ(data.train.count + data.test.count, 16);
  EXPECT_EQ(data.train.pixels, expected.train.pixels);
  EXPECT_EQ(data.test.pixels, expected.test.pixels);
  for (const fs::path& file : fs::recursive_directory_iterator(kTestData / "formats")) {
    if (fs::is_directory(file)) continue;
    const std::string whole = Content(file);
    EXPECT_THAT(DecodeImage(OwnedBlob("it", whole.substr(0, whole.size() * 2 / 3)), SizeLimit()),
                FailsWith("cut short"))
        << file;
  }
}

TEST(Image, ATiffMayBeTiledAndNotSquare) {
  // Two pixels in the corner of one tile of 32 x 32, to be turned clockwise.
  const std::pair<uint16_t, uint32_t> tags[] = {{256, 2},  {257, 1},  {258, 8}, {262, 1},   {274, 6},
                                                {322, 32}, {323, 32}, {324, 8}, {325, 1024}};
  const auto bytes_of = [](auto value) { return std::string(reinterpret_cast<const char*>(&value), sizeof(value)); };
  std::string file = "II*\0"s + bytes_of(8 + 1024) + "\7\11" + std::string(1022, '\0') + bytes_of(uint16_t{9});
  for (const auto& [tag, value] : tags) file += bytes_of(tag) + bytes_of(uint16_t{4}) + bytes_of(1) + bytes_of(value);
  ASSERT_OK_AND_ASSIGN(const Split image, DecodeImage(OwnedBlob("it", file + bytes_of(0)), SizeLimit()));
  EXPECT_EQ(image.height, 2);
  EXPECT_THAT(image.pixels, ElementsAre(7, 7, 7, 9, 9, 9));
}

TEST(Image, KeepsTheHighByteOfSixteen) {
  for (const std::string& file : {"P5\n2 1\n65535\n\x80\1\x10\2"s, "P2\n2 1\n65535\n32769 4098\n"s,
                                  "P6\n2 1\n65535\n\x80\1\x80\1\x80\1\x10\2\x10\2\x10\2"s}) {
    ASSERT_OK_AND_ASSIGN(const Split image, DecodeImage(OwnedBlob("it", file), SizeLimit()));
    EXPECT_THAT(image.pixels, ElementsAre(128, 128, 128, 16, 16, 16)) << file.substr(0, 2);
  }
  EXPECT_THAT(DecodeImage(OwnedBlob("it", "P5\n90000 90000\n255\n12"), SizeLimit()), FailsWith("of memory"));
}

TEST(ImageFolder, FindsSplitsUnderLongerNames) {
  const std::string digest = LoadImages(ImageFolder("one_size")).value().digest;
  for (const auto& [train, test] : {std::pair("seg_train", "seg_test"),
                                    {"Train2017", "val2017"},
                                    {"TrainingSet", "test-set"},
                                    {"seg_train/seg_train", "seg_test/seg_test"}}) {
    const fs::path root = ImageFolder("one_size");
    for (const auto& [from, to] : {std::pair("train", train), {"val", test}}) {
      fs::create_directories(root / to);
      fs::rename(root / from, root / to);
    }
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadImages(root));
    EXPECT_EQ(data.digest, digest) << train;
  }
  const fs::path root = ImageFolder("one_size");
  fs::rename(root / "train", root / "seg_train");
  fs::rename(root / "val", root / "holdout");
  EXPECT_THAT(LoadImages(root), FailsWith("seg_train holds folders, so it may be a split"));
  fs::rename(root / "seg_train", root / "fit");
  EXPECT_THAT(LoadImages(root).value().notes, testing::Contains(HasSubstr("are taken as classes")));
}

TEST(ImageFolder, TakesTestImagesByClassName) {
  const fs::path root = ImageFolder("one_size");
  fs::rename(root / "val", root / "Test");
  fs::remove_all(root / "Test/ant");
  fs::create_directory(root / "extra");
  ASSERT_OK_AND_ASSIGN(const Dataset data, LoadImages(root));
  EXPECT_THAT(data.test.labels, ElementsAre(0, 2));
  EXPECT_THAT(data.notes, testing::Contains(HasSubstr("extra is not used")));
  fs::rename(root / "Test/Zebra", root / "Test/zebra");
  EXPECT_THAT(LoadImages(root), FailsWith("zebra is a class that the training images don't have"));
}

TEST(ImageFolder, TakesClassFoldersAloneEvenIfOneIsCalledTrain) {
  const fs::path root = ImageFolder("one_size/train");
  fs::rename(root / "Zebra", root / "train");
  ASSERT_OK_AND_ASSIGN(const Dataset data, LoadImages(root));
  EXPECT_THAT(data.class_names, ElementsAre("ant", "train", "éléphant"));
  EXPECT_EQ(data.train.count, 9);
  EXPECT_EQ(data.test.count, 0);
}

TEST(ImageFolder, NamesWhatIsWrong) {
  EXPECT_THAT(LoadImages(ImageFolder("any_size")), FailsWith("\nSet image_size"));
  const fs::path root = ImageFolder("one_size/train");
  EXPECT_THAT(LoadImages(root / "Zebra"), FailsWith("has 0 class folders"));
  EXPECT_THAT(LoadImages(root / "nowhere"), FailsWith("No such file"));
  const std::string jpeg = Content(root / "ant/z.jpg");
  for (const auto& [content, cause] : {std::pair(""s, "is empty"),
                                       {"BM6", "is not an image"},
                                       {jpeg.substr(0, jpeg.size() - 40), "is damaged or cut short"},
                                       {Content(root / "Zebra/b.PNG").substr(0, 200), "is damaged or cut short"}}) {
    Put(root / "ant/bad.bmp", content);
    EXPECT_THAT(LoadImages(root), FailsWith("bad.bmp "s + cause));
  }
  fs::create_directory(root / "empty");
  EXPECT_THAT(LoadImages(root), FailsWith("empty has no image"));
  fs::create_directory_symlink("..", root / "ant/a/loop");
  EXPECT_THAT(LoadImages(root), FailsWith("loop is a link back"));
}

TEST(Numpy, ReadsEveryWayToSaveTheSameImages) {
  ASSERT_OK_AND_ASSIGN(const Dataset keras, LoadNumpy(kTestData / "keras.npz"));
  EXPECT_THAT(
      (std::array{keras.train.count, keras.train.height, keras.train.width, keras.train.channels, keras.classes}),
      ElementsAre(3, 5, 6, 3, 3));
  for (int i = 0; i < 270; ++i) ASSERT_EQ(keras.train.pixels[i], i * 7 % 256);
  EXPECT_THAT(keras.test.labels, ElementsAre(2, 0));

  const fs::path root = ScratchFolder();
  Put(root / "one/mnist.npz", Content(kTestData / "keras.npz"));
  ASSERT_OK_AND_ASSIGN(const Members arrays,
                       ReadArchive(*MapFile(kTestData / "keras.npz"), [](auto) { return true; }, SizeLimit()));
  for (const auto& [name, blob] : arrays) Put(root / "loose" / name, std::string(blob.bytes));
  std::vector<fs::path> places = {root / "one", root / "loose"};
  for (const fs::path& file : fs::directory_iterator(kTestData / "arrays")) places.push_back(file);
  ASSERT_EQ(places.size(), 8);
  for (const fs::path& place : places) {
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadNumpy(place));
    EXPECT_EQ(data.digest, keras.digest) << place;
  }
}

TEST(Numpy, KeepsFloatsOfBothSplitsOnOneScale) {
  const std::vector<float> whole = {0, 7, 200, 255}, normalized = {-1.5, 0.25, 3, 1e-3}, tiny = {0, 1e-9, 2e-9, 3e-9};
  for (const auto& [train, test] : {std::pair(normalized, whole), {whole, normalized}, {tiny, tiny}}) {
    const fs::path root = ScratchFolder();
    for (const auto& [split, values] : {std::pair("train"s, train), {"test", test}}) {
      Put(root / ("x_" + split + ".npy"), Npy("<f4", "2, 2", FloatBytes(values)));
      Put(root / ("y_" + split + ".npy"), Npy("|u1", "2,", "\0\1"s));
    }
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadNumpy(root));
    EXPECT_EQ(data.train.floats, train);
    EXPECT_EQ(data.test.floats, test);
    EXPECT_THAT(LoadDataset({.name = "numpy", .data_dir = root, .image_size = 4}), FailsWith("only 8-bit images"));
    Put(root / "x_train.npy", Npy("<f4", "2, 2", FloatBytes({-2, 0, 0, 0})));
    EXPECT_NE(LoadNumpy(root).value().digest, data.digest);
  }
}

TEST(Numpy, FindsTheChannelsOrAsks) {
  const auto read = [](int a, int b, int c, ArrayLayout layout = ArrayLayout::kAuto) -> absl::StatusOr<std::string> {
    const fs::path root = ScratchFolder();
    std::string values(a * b * c, '\0');
    values[1] = 1;
    Put(root / "x.npy", Npy("|u1", absl::StrCat("1, ", a, ", ", b, ", ", c), values));
    Put(root / "y.npy", Npy("|u1", "1,", "\1"));
    ASSIGN_OR_RETURN(const Dataset data, LoadDataset({.name = "numpy", .data_dir = root, .array_layout = layout}));
    const Split& split = data.train;
    return absl::StrCat(split.height, "x", split.width, "x", split.channels, ", the second value at ",
                        std::ranges::find(split.pixels, 1) - split.pixels.begin());
  };
  EXPECT_EQ(read(6, 16, 16).value(), "16x16x6, the second value at 6");
  EXPECT_EQ(read(16, 16, 6).value(), "16x16x6, the second value at 1");
  EXPECT_EQ(read(3, 4, 4).value(), "4x4x3, the second value at 3");
  EXPECT_EQ(read(3, 8, 5).value(), "8x5x3, the second value at 3");
  EXPECT_THAT(read(6, 8, 9), FailsWith("--array-layout"));
  EXPECT_THAT(read(3, 3, 103), FailsWith("--array-layout"));
  EXPECT_EQ(read(6, 8, 9, ArrayLayout::kChannelsFirst).value(), "8x9x6, the second value at 6");
  EXPECT_EQ(read(6, 16, 16, ArrayLayout::kChannelsLast).value(), "6x16x16, the second value at 1");
}

TEST(Numpy, NamesWhatIsWrong) {
  const std::vector<std::vector<std::string>> cases = {
      {"x_train", "", "x_train.npy is empty"},
      {"x_train", Npy("|u1", "2, 2, 2", "1234567"), "promises the shape (2, 2, 2), it holds 7 values"},
      {"x_train", Npy("|u1", "2, 4294967296, 4294967296", "12"), "is cut short"},
      {"x_train", Npy("|u1", "2, -1", ""), "has a damaged header"},
      {"x_train", Npy("|u1", "2, 0", ""), "holds no images"},
      {"x_train", Npy("|O", "2,", ""), "holds pickled objects"},
      {"x_train", Npy("|i1", "2, 1", "\1\xff"), "has the value -1 in image 1"},
      {"x_train", Npy("<f2", "2, 1", "\0\0\0\x38"s), "one holds 8-bit pixels and the other floats"},
      {"x_train", Npy("|u1", "2, 1, 5, 1", "1234567890"), "Say which with --array-layout=channels-first"},
      {"x_train", Npy("<f2", "2, 1", "\0\0\0\x7e"s), "has the value nan"},
      {"y_train", Npy("|u1", "3,", "123"), "holds 2 images, but"},
      {"y_train", Npy("|i1", "2,", "\1\xff"), "gives image 1 the label -1"},
      {"y_train", Npy("|u1", "2, 2", "\1\0\1\1"s), "row 1 is not one-hot"},
      {"y_train", Npy("<U1", "2,", "a\0\0\0b\0\0\0"s), "values of type <U1"},
      {"y_test", Npy("|u1", "1,", "\2"), "gives test image 0 the label 2"},
      {"x_test", Npy("|u1", "1, 1, 4", "1234"), "are 2 x 2 x 1, but the test images are 1 x 4 x 1"},
      {"x_val", Npy("|u1", "1, 2, 2", "1234"), "has x_val but no y_val"},
  };
  for (const std::vector<std::string>& bad : cases) {
    const fs::path root = ScratchFolder();
    Put(root / "x_train.npy", Npy("|u1", "2L, 2L, 2L", "12345678"));
    Put(root / "y_train.npy", Npy("|u1", "2,", "\0\1"s));
    Put(root / "x_test.npy", Npy("|u1", "1, 2, 2", "1234"));
    Put(root / "y_test.npy", Npy("|u1", "1,", "\1"));
    ASSERT_OK(LoadNumpy(root));
    Put(root / (bad[0] + ".npy"), bad[1]);
    EXPECT_THAT(LoadNumpy(root), testing::AllOf(FailsWith(bad[2]), FailsWith("\n")));
  }
  const fs::path file = ScratchFolder() / "data.npz";
  std::string archive = Content(kTestData / "keras.npz");
  Put(file, archive.substr(0, 300));
  EXPECT_THAT(LoadNumpy(file), FailsWith("is damaged or cut short"));
  archive[300] ^= 1;
  Put(file, archive);
  EXPECT_THAT(LoadNumpy(file), FailsWith("CRC"));
  EXPECT_THAT(LoadNumpy(kTestData / "arrays"), FailsWith("\nGive --data-dir one .npz file"));
  EXPECT_THAT(ReadNumpyData(kTestData / "keras.npz", SizeLimit(1, 100)), FailsWith("this machine or job has"));
}

Split InMemory(const Split& split) {
  return *ReadImages(split, split.count, /*in_parallel=*/false, [&](int64_t image) { return ReadImage(split, image); });
}

TEST(Streaming, GivesTheImagesAndTheDigestOfDataInMemory) {
  std::vector<DatasetOptions> cases = {{.name = "image-folder", .data_dir = ImageFolder("one_size")},
                                       {.name = "image-folder", .data_dir = ImageFolder("any_size"), .image_size = 8},
                                       {.name = "numpy", .data_dir = kTestData / "keras.npz", .image_size = 4}};
  for (const fs::path& file : fs::directory_iterator(kTestData / "arrays")) cases.push_back({"numpy", file});
  for (DatasetOptions options : cases) {
    SCOPED_TRACE(options.data_dir);
    ASSERT_OK_AND_ASSIGN(const Dataset held, LoadDataset(options));
    options.stream = true;
    ASSERT_OK_AND_ASSIGN(const Dataset streamed, LoadDataset(options));
    EXPECT_TRUE(streamed.train.pixels.empty());
    EXPECT_EQ(InMemory(streamed.train).pixels, held.train.pixels);
    EXPECT_EQ(streamed.digest, held.digest);
    EXPECT_EQ(ReadChannelStatistics(streamed.train)->deviation, ChannelStatistics(held.train).deviation);
  }
}

TEST(Streaming, IsChosenForWhatWouldFillTheMemory) {
  ASSERT_OK_AND_ASSIGN(const Dataset folder, ReadImageFolder(ImageFolder("any_size"), 64, SizeLimit(1, 100'000)));
  EXPECT_NE(folder.train.source, nullptr);
  EXPECT_THAT(folder.notes, testing::Contains(HasSubstr("read batch by batch")));

  const fs::path root = ScratchFolder();
  Put(root / "x.npy", Npy("<f2", "2, 2", "\0\xb8\0\x38\0\x40\0\0"s));
  Put(root / "y.npy", Npy("|u1", "2,", "\0\1"s));
  ASSERT_OK_AND_ASSIGN(const Dataset floats, ReadNumpyData(root, SizeLimit(1, 10)));
  EXPECT_TRUE(floats.train.floats.empty());
  EXPECT_THAT(InMemory(floats.train).floats, ElementsAre(-0.5, 0.5, 2, 0));
}

TEST(ResizedCrop, IsAResizeOfTheCrop) {
  Split image = {.count = 1, .height = 9, .width = 11, .channels = 2},
        part = {.count = 1, .height = 6, .width = 6, .channels = 2};
  for (int i = 0; i < image.image_bytes(); ++i) {
    image.pixels.push_back(i * i % 256);
    const int y = i / 22, x = i % 22 / 2;
    if (y >= 2 && y < 8 && x >= 4 && x < 10) part.pixels.push_back(image.pixels.back());
  }
  for (const int size : {4, 6, 13})
    EXPECT_EQ(ResizedCrop(image, {2, 4, 6, 6}, size, size).pixels, Resized(part, size).pixels);
}

TEST(SizeLimit, StopsAFileThatUnpacksToTooMuch) {
  EXPECT_THAT(ReadDecompressed("data/sample/train-images-idx3-ubyte.gz", SizeLimit(1, 100000)), FailsWith("of memory"));
  EXPECT_THAT(ReadDecompressed(kTestData / "batches/protocol_2.xz", SizeLimit(4, 4000)),
              FailsWith("in each of 4 processes"));
}

TEST(SizeLimit, RefusesASmallArchiveOfGigabytesUnread) {
  std::string archive = Content(kTestData / "arrays/fractions.npz");
  const std::string two_gigabytes = "\0\0\0\x80"s;
  // The first member's unpacked size: in its own header, in that header's Zip64 field, and in the directory.
  for (const size_t at : {size_t{22}, archive.find(".npy") + 8, archive.find("PK\1\2") + 24})
    archive.replace(at, 4, two_gigabytes);
  const fs::path file = ScratchFolder() / "data.npz";
  Put(file, archive);
  EXPECT_THAT(ReadNumpyData(file, SizeLimit(1, int64_t{1} << 40)), FailsWith("more than 200 times its size"));
}

TEST(SizeLimit, HonoursControlGroups) {
  const fs::path root = ScratchFolder();
  Put(root / "proc/self/cgroup", "0::/job/step\n");
  Put(root / "sys/fs/cgroup/job/step/memory.max", "max\n");
  Put(root / "sys/fs/cgroup/job/memory.max", "5000\n");
  EXPECT_EQ(MachineMemory(root), 5000);
  Put(root / "proc/self/cgroup", "5:cpu:/job\n4:memory:/job\n");
  Put(root / "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(MachineMemory(root), 7000);
}

// A test double of a folder that is too large to read.
struct HugeSource : ImageSource {
  explicit HugeSource(uint8_t shade) : shade(shade) {}
  absl::StatusOr<Split> Read(int64_t /*image*/) const override {
    Split one = {.count = 1, .height = 1, .width = 1, .channels = 1};
    one.pixels = {shade};
    return one;
  }
  std::string outline() const override { return "the sizes of its files"; }
  uint8_t shade;
};

TEST(ContentDigest, FollowsThePixelsOfAHugeFolderAndStillStartsAsStoredOnesDo) {
  const auto digest = [](uint8_t shade) {
    Dataset dataset;
    dataset.train = {.count = 1'000'000, .height = 1, .width = 1, .channels = 1};
    dataset.train.source = std::make_shared<HugeSource>(shade);
    return ContentDigest(dataset).value();
  };
  EXPECT_NE(digest(1), digest(2));
  EXPECT_EQ(digest(1).substr(0, 32), digest(2).substr(0, 32));
}

}  // namespace
}  // namespace lockstep::data
