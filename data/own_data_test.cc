#include "base/testing.h"
#include "data/image_folder.h"
#include "data/load.h"
#include "data/numpy_data.h"
#include "data/size_limit.h"
#include "data/test_files.h"
#include "data/unpack.h"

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

std::string Npy(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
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
  EXPECT_THAT(ReadImageFolder(root, 1000, SizeLimit(4, 1 << 26)), FailsWith("in each of 4 processes"));
  const std::string jpeg = Content(root / "ant/z.jpg");
  for (const auto& [content, cause] : {std::pair(""s, "is empty"),
                                       {"BM6", "is not a PNG or JPEG"},
                                       {jpeg.substr(0, jpeg.size() - 40), "is damaged or cut short"},
                                       {Content(root / "Zebra/b.PNG").substr(0, 200), "is damaged or cut short"}}) {
    Put(root / "ant/bad.bmp", content);
    EXPECT_THAT(LoadImages(root), FailsWith("bad.bmp "s + cause));
  }
  fs::create_directory(root / "empty");
  EXPECT_THAT(LoadImages(root), FailsWith("empty has no PNG or JPEG"));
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

TEST(Numpy, NamesWhatIsWrong) {
  const std::vector<std::vector<std::string>> cases = {
      {"x_train", "", "x_train.npy is empty"},
      {"x_train", Npy("|u1", "2, 2, 2", "1234567"), "promises the shape (2, 2, 2), it holds 7 values"},
      {"x_train", Npy("|u1", "2, 4294967296, 4294967296", "12"), "is cut short"},
      {"x_train", Npy("|u1", "2, -1", ""), "has a damaged header"},
      {"x_train", Npy("|u1", "2, 0", ""), "holds no images"},
      {"x_train", Npy("|O", "2,", ""), "holds pickled objects"},
      {"x_train", Npy("|i1", "2, 1", "\1\xff"), "has the value -1 in image 1"},
      {"x_train", Npy("<f2", "2, 1", "\0\0\0\x38"s), "has the value 0.5 in image 1"},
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

TEST(SizeLimit, StopsAFileThatUnpacksToTooMuch) {
  EXPECT_THAT(ReadDecompressed("data/sample/train-images-idx3-ubyte.gz", SizeLimit(1, 100000)), FailsWith("of memory"));
  EXPECT_THAT(ReadDecompressed(kTestData / "batches/protocol_2.xz", SizeLimit(1, 1000)), FailsWith("of memory"));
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

}  // namespace
}  // namespace lockstep::data
