#include "data/sources/public_data.h"

#include <thread>

#include "base/sha256.h"
#include "base/testing.h"
#include "data/formats/cifar.h"
#include "data/formats/unpack.h"
#include "data/load.h"
#include "data/sources/download.h"
#include "data/sources/folder.h"
#include "data/sources/test_server.h"
#include "data/test_files.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

// From `openssl mac GMAC` over the arrays as NumPy reads them.
constexpr char kSampleDigest[] = "4d6dde7318d2c623e1ea9a80dbff317e";
const std::string kImages = "train-images-idx3-ubyte";
const std::string kLabels = "train-labels-idx1-ubyte";
const Names kIdxFiles = {kImages, kLabels, "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"};
const Names kCifarFiles = {"data_batch_1", "data_batch_2", "data_batch_3",
                           "data_batch_4", "data_batch_5", "test_batch"};

std::string Unpacked(const fs::path& path) { return std::string(ReadDecompressed(path, SizeLimit()).value().bytes); }
std::string PackedSample(const std::string& name) { return Content("data/sample/" + name + ".gz"); }
std::string Sample(const std::string& name) { return Unpacked("data/sample/" + name + ".gz"); }
std::string Pickle(int protocol) {
  return Unpacked("data/testdata/batches/protocol_" + std::to_string(protocol) + ".xz");
}

void PutSample(const fs::path& folder, bool packed = false) {
  for (const std::string& name : kIdxFiles)
    Put(folder / (name + (packed ? ".gz" : "")), packed ? PackedSample(name) : Sample(name));
}

// The two images of the pickles, in the binary version.
std::string BinaryBatch() {
  std::string batch;
  for (int i = 0; i < 2 * 3072; ++i) {
    if (i % 3072 == 0) batch += i == 0 ? '\3' : '\11';
    batch += static_cast<char>(i % 251);
  }
  return batch;
}

// A catalog entry whose official content is the sample.
PublicDataset SampleEntry(const Names& mirrors = {}) {
  PublicDataset entry = *FindInCatalog("fashion-mnist");
  entry.digest = kSampleDigest;
  entry.mirrors = mirrors;
  for (RemoteFile& file : entry.files) {
    for (auto& [name, sha256] : file.contents) sha256 = Sha256Of(Sample(name));
  }
  return entry;
}

std::map<std::string, std::string> SampleReplies() {
  std::map<std::string, std::string> replies;
  for (const std::string& name : kIdxFiles) replies["/" + name + ".gz"] = TestServer::Ok(PackedSample(name));
  return replies;
}

TEST(Load, HasTheSampleBuiltIn) {
  ASSERT_OK_AND_ASSIGN(const Dataset data, LoadDataset({.name = "fashion-mnist-sample"}));
  EXPECT_EQ(data.digest, kSampleDigest);
  EXPECT_EQ(data.train.count, 2000);
  EXPECT_EQ(data.test.count, 500);
  EXPECT_EQ(data.class_names.at(data.train.labels[0]), "Ankle boot");
  ASSERT_OK_AND_ASSIGN(const Dataset small, LoadDataset({.name = "fashion-mnist-sample", .image_size = 7}));
  EXPECT_EQ(small.test.pixels.size(), 500 * 7 * 7);
  EXPECT_NE(small.digest, data.digest);
}

TEST(Load, RefusesBadOptions) {
  EXPECT_THAT(LoadDataset({.name = "cifar-10"}), FailsWith("Did you mean 'cifar10'?"));
  EXPECT_THAT(LoadDataset({.name = "numpy"}), FailsWith("--data-dir"));
  EXPECT_THAT(LoadDataset({.name = "fashion-mnist-sample", .image_size = -1}), FailsWith("the image size is -1"));
  EXPECT_THAT(LoadDataset({.name = "fashion-mnist-sample", .image_size = 4096}),
              FailsWith("the limit for a data set is 32 GiB"));
}

TEST(Idx, IsFoundInEveryLayout) {
  bool packed = false;
  for (const char* below : {"", "raw", "mnist", "MNIST/raw"}) {
    const fs::path root = ScratchFolder();
    PutSample(root / below, packed = !packed);
    if (!packed) fs::rename(root / below / kImages, root / below / "train-images.idx3-ubyte");
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadDataset({.name = "mnist", .data_dir = root}));
    EXPECT_EQ(data.digest, kSampleDigest) << below;
    EXPECT_THAT(data.notes, ElementsAre(HasSubstr("not the official mnist")));
  }
}

TEST(Idx, IsNeverTakenForTheOtherDataset) {
  const fs::path root = ScratchFolder();
  PutSample(root / "FashionMNIST/raw");
  EXPECT_OK(LoadDataset({.name = "fashion-mnist", .data_dir = root}));
  EXPECT_THAT(LoadDataset({.name = "mnist", .data_dir = root}),
              AllOf(FailsWith("no mnist in " + root.string()), FailsWith("lockstep fetch")));
  const std::vector catalog = {*FindInCatalog("mnist"), SampleEntry()};
  EXPECT_THAT(ReadPublicData(catalog[0], catalog, root / "FashionMNIST", SizeLimit()),
              FailsWith("holds fashion-mnist, not mnist"));
}

TEST(Idx, NamesWhatIsWrongWithAFile) {
  const std::string images = Sample(kImages);
  const std::string labels = Sample(kLabels);
  std::string wrong_crc = PackedSample(kImages);
  wrong_crc[wrong_crc.size() - 6] ^= 1;
  const std::vector<Names> cases = {
      {kImages, "", "is empty"},
      {kImages, "<!DOCTYPE html><html>404", "is a web page"},
      {kImages, labels, "is not an IDX file of images"},
      {kImages, images.substr(0, 9), "is cut short within its header"},
      {kImages, images.substr(0, 8000), "is cut short: its header promises 2000 images, it holds 10."},
      {kImages, images.substr(0, 4) + std::string(12, '\xff'), "is cut short: its header promises 4294967295 images"},
      {kImages, images + "x", "is longer than"},
      {kImages, PackedSample(kImages).substr(0, 5000), "is damaged or cut short"},
      {kImages, wrong_crc, "is damaged or cut short: incorrect data check"},
      {kLabels, Sample(kIdxFiles[3]), "holds 500 labels"},
      {kLabels, labels.substr(0, 2007) + '\12', "gives image 1999 the label 10"},
  };
  for (const Names& bad : cases) {
    const fs::path root = ScratchFolder();
    PutSample(root, /*packed=*/true);
    Put(root / bad[0], bad[1]);
    EXPECT_THAT(LoadDataset({.name = "mnist", .data_dir = root}),
                AllOf(FailsWith(bad[0] + " " + bad[2]), FailsWith("\nReplace it")));
  }
  const fs::path root = ScratchFolder();
  Put(root / kImages, images);
  EXPECT_THAT(LoadDataset({.name = "mnist", .data_dir = root}), FailsWith("lacks mnist's " + kLabels));
}

TEST(Cifar, IsTheSameInEveryVersionAndPacking) {
  const fs::path root = ScratchFolder();
  for (size_t i = 0; i < kCifarFiles.size(); ++i) {
    Put(root / "binary/cifar-10-batches-bin" / (kCifarFiles[i] + ".bin"), BinaryBatch());
    Put(root / "python/CIFAR-10/cifar-10-batches-py" / kCifarFiles[i], Pickle(2 + i % 4));
  }
  RunIn(root, "mkdir b p && tar -czf b/cifar-10-binary.tar.gz binary && tar -czf p/cifar-10-python.tar.gz python");
  ASSERT_OK_AND_ASSIGN(const Dataset expected, LoadDataset({.name = "cifar10", .data_dir = root / "binary"}));
  EXPECT_THAT(expected.test.labels, ElementsAre(3, 9));
  EXPECT_EQ(expected.train.count, 10);
  EXPECT_EQ(expected.test.pixels[3072 + 3 * 40 + 2], (3072 + 2 * 1024 + 40) % 251);
  for (const char* place : {"binary/cifar-10-batches-bin", "python", "b", "p", "p/cifar-10-python.tar.gz"}) {
    ASSERT_OK_AND_ASSIGN(const Dataset data, LoadDataset({.name = "cifar10", .data_dir = root / place}));
    EXPECT_EQ(data.digest, expected.digest) << place;
  }
}

TEST(Cifar, NamesWhatIsWrongWithABatch) {
  const auto binary = [](const std::string& bytes) { return ParseCifarBinary(std::array{OwnedBlob("it", bytes)}); };
  const auto pickled = [](const std::string& bytes) { return ParseCifarPickles(std::array{OwnedBlob("it", bytes)}); };
  EXPECT_THAT(binary(""), FailsWith("it is empty"));
  EXPECT_THAT(binary("<html>"), FailsWith("it is a web page"));
  EXPECT_THAT(binary(BinaryBatch().substr(0, 4000)), FailsWith("in the middle of image 1"));
  EXPECT_THAT(binary("\12" + BinaryBatch().substr(1)), FailsWith("the label 10"));
  EXPECT_THAT(pickled("\x80\2cos\nsystem\nU\4true\x85R."), FailsWith("asks to call os.system"));
  EXPECT_THAT(pickled("\x80\2}."), FailsWith("is not a batch of CIFAR-10"));
  const std::string whole = Pickle(2);
  for (size_t size = 1; size < whole.size(); size += size < 200 ? 1 : 97) {
    EXPECT_THAT(pickled(whole.substr(0, size)), FailsWith("it is cut short")) << size;
  }
}

TEST(MappedFiles, LeaveMemoryAsTheyAreCopied) {
  const auto resident_file_pages = [] {
    int64_t size = 0, resident = 0, of_files = 0;
    std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
    return of_files;
  };
  std::string content(8 * kEvictionBytes + 5, '\0');
  for (size_t i = 0; i < content.size(); i += 1000) content[i] = static_cast<char>(i % 251);
  const fs::path path = ScratchFolder() / "large";
  Put(path, content);
  ASSERT_OK_AND_ASSIGN(const Blob blob, MapFile(path));
  const int64_t before = resident_file_pages();
  ASSERT_GT(before, 0);
  const std::vector<uint8_t> copy =
      CopyOut(blob, {reinterpret_cast<const uint8_t*>(blob.bytes.data()), content.size()});
  EXPECT_LT((resident_file_pages() - before) * 4096, int64_t{kEvictionBytes});
  EXPECT_TRUE(std::string(copy.begin(), copy.end()) == content);
  EXPECT_TRUE(blob.bytes == content);
}

TEST(Download, TriesEachMirrorAndKeepsOnlyCheckedContent) {
  const std::string body = PackedSample(kLabels);
  const std::string whole = TestServer::Ok(body);
  const TestServer server({
      {"/page/f.gz", TestServer::Ok("<html>Sign in")},
      {"/other/f.gz", TestServer::Ok(PackedSample(kIdxFiles[3]))},
      {"/cut/f.gz", whole.substr(0, 100)},
      {"/stall/f.gz", whole.substr(0, 50) + TestServer::kStall},
      {"/huge/f.gz", "HTTP/1.0 200 OK\r\n\r\n" + std::string(20000, 'x')},
      {"/moved/f.gz", "HTTP/1.0 302 Found\r\nLocation: /good/f.gz\r\n\r\n"},
      {"/good/f.gz", whole},
  });
  const std::vector<RemoteFile> files = {{"f.gz", {{"f", Sha256Of(Sample(kLabels))}}}};
  const fs::path folder = ScratchFolder();
  Names mirrors;
  for (const char* name : {"/missing", "/page", "/other", "/cut", "/stall/", "/huge"})
    mirrors.push_back(server.url() + name);
  const absl::Status failed = Download(files, mirrors, folder, {.stall_seconds = 1, .max_bytes = 10000});
  for (const char* cause : {"404", "a web page", "other/f.gz: the reply is not the f with sha256", "bytes missing",
                            "too slow", "file size"}) {
    EXPECT_THAT(failed, FailsWith(cause));
  }
  EXPECT_THAT(*ListFolder(folder), ElementsAre());

  Put(folder / "f.123.part", "what a killed process left");
  ASSERT_OK(Download(files, Names{mirrors[1], server.url() + "/moved"}, folder));
  EXPECT_THAT(*ListFolder(folder), ElementsAre("f"));
  EXPECT_EQ(Content(folder / "f"), Sample(kLabels));
}

TEST(Download, LeavesAMirrorThatCrawlsForLast) {
  const std::string& name = kIdxFiles[0];
  const std::string whole = TestServer::Ok(PackedSample(name));
  const TestServer server({{"/slow/f.gz", TestServer::kCrawl + whole}, {"/fast/f.gz", whole}});
  const std::vector<RemoteFile> files = {{"f.gz", {{"f", Sha256Of(Sample(name))}}}};
  const HttpLimits limits = {.stall_seconds = 2, .most_seconds = 0.01};
  ASSERT_OK(Download(files, Names{server.url() + "/slow", server.url() + "/fast"}, ScratchFolder(), limits));
  EXPECT_GE(server.requests(), 2);
  const int before = server.requests();
  ASSERT_OK(Download(files, Names{server.url() + "/slow", server.url() + "/gone"}, ScratchFolder(), limits));
  EXPECT_EQ(server.requests() - before, 3);
}

TEST(Download, TakesOnlyTheListedFilesFromAnArchive) {
  const fs::path root = ScratchFolder();
  RunIn(root, "mkdir in && printf 1 >in/a && printf 2 >in/b && printf 3 >in/extra && tar -czf all.tar.gz in");
  const TestServer server({{"/all.tar.gz", TestServer::Ok(Content(root / "all.tar.gz"))}});
  std::vector<RemoteFile> files = {{"all.tar.gz", {{"a", Sha256Of("1")}, {"b", Sha256Of("2")}}}};
  ASSERT_OK(Download(files, Names{server.url()}, root / "out"));
  EXPECT_THAT(*ListFolder(root / "out"), ElementsAre("a", "b"));
  files[0].contents["c"] = Sha256Of("3");
  EXPECT_THAT(Download(files, Names{server.url()}, root / "out"), FailsWith("the archive has no c"));
}

TEST(Cache, IsFilledOnceByManyAndStaysOfficial) {
  const TestServer server(SampleReplies());
  const PublicDataset entry = SampleEntry({server.url()});
  const fs::path cache = ScratchFolder();
  {
    std::array<std::jthread, 4>
        workers;  // Each opens the lock file itself, so they exclude each other as processes do.
    for (std::jthread& worker : workers)
      worker = std::jthread([&] { EXPECT_OK(ReadCached(entry, cache, SizeLimit())); });
  }
  EXPECT_EQ(server.requests(), 4);

  const fs::path file = cache / entry.name / kImages;
  std::string changed = Content(file);
  changed.back() ^= 1;
  Put(file, changed);
  EXPECT_THAT(ReadCached(entry, cache, SizeLimit()), FailsWith("are not the official fashion-mnist"));
  Put(file, changed.substr(0, 100));
  EXPECT_THAT(ReadCached(entry, cache, SizeLimit()), FailsWith("\nDelete it and run again"));
  fs::remove(file);
  EXPECT_OK(ReadCached(entry, cache, SizeLimit()));
  EXPECT_EQ(server.requests(), 5);
  EXPECT_THAT(ReadCached(entry, file, SizeLimit()), FailsWith("\nName a writable folder"));
}

TEST(Fetch, DownloadsIntoANamedFolderWhereLoadDoesNot) {
  const TestServer server(SampleReplies());
  const fs::path place = ScratchFolder() / "new";
  setenv("LOCKSTEP_DATA_MIRROR", server.url().c_str(), 1);
  EXPECT_THAT(LoadDataset({.name = "mnist", .data_dir = place}), FailsWith("lockstep fetch"));
  EXPECT_EQ(server.requests(), 0);
  EXPECT_THAT(FetchDataset({.name = "mnist", .data_dir = place}), FailsWith("with sha256 ba891046"));
  unsetenv("LOCKSTEP_DATA_MIRROR");
  for (int again = 0; again < 2; ++again) {
    ASSERT_OK_AND_ASSIGN(const Dataset data, ReadOrDownload(SampleEntry({server.url()}), {}, place, SizeLimit()));
    EXPECT_EQ(data.location, place / "fashion-mnist");
    EXPECT_EQ(server.requests(), 1 + 4);
  }
}

TEST(Certificates, AreTheEnvironmentsOrTheDistributions) {
  const fs::path root = ScratchFolder();
  unsetenv("CURL_CA_BUNDLE");
  unsetenv("SSL_CERT_FILE");
  EXPECT_EQ(FindCertificates(root), std::nullopt);
  Put(root / "etc/pki/tls/certs/ca-bundle.crt", "");
  EXPECT_EQ(FindCertificates(root), root / "etc/pki/tls/certs/ca-bundle.crt");
  setenv("SSL_CERT_FILE", "site.pem", 1);
  EXPECT_EQ(FindCertificates(root), "site.pem");
  unsetenv("SSL_CERT_FILE");
}

}  // namespace
}  // namespace lockstep::data
