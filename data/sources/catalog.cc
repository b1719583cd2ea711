#include "data/sources/catalog.h"

#include <algorithm>

namespace lockstep::data {
namespace {

RemoteFile Gzipped(const std::string& name, const std::string& sha256) {
  return {.name = name + ".gz", .contents = {{name, sha256}}};
}

PublicDataset Mnist() {
  return {
      .name = "mnist",
      .format = PublicDataset::Format::kIdx,
      .folder_names = {"mnist", "mnistdata"},
      .class_names = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"},
      .digest = "1420954426f1039c56dd579b721bf7bc",
      .mirrors = {"https://ossci-datasets.s3.amazonaws.com/mnist/",
                  "https://storage.googleapis.com/cvdf-datasets/mnist/"},
      .files =
          {
              Gzipped("train-images-idx3-ubyte", "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"),
              Gzipped("train-labels-idx1-ubyte", "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"),
              Gzipped("t10k-images-idx3-ubyte", "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"),
              Gzipped("t10k-labels-idx1-ubyte", "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"),
          },
  };
}

PublicDataset FashionMnist() {
  return {
      .name = "fashion-mnist",
      .format = PublicDataset::Format::kIdx,
      .folder_names = {"fashionmnist", "fashion"},
      .class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
                      "Ankle boot"},
      .digest = "c32e3f59deacf88b56f3d248c5a7ffc1",
      .mirrors = {"https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
                  "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"},
      .files =
          {
              Gzipped("train-images-idx3-ubyte", "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"),
              Gzipped("train-labels-idx1-ubyte", "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"),
              Gzipped("t10k-images-idx3-ubyte", "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"),
              Gzipped("t10k-labels-idx1-ubyte", "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"),
          },
  };
}

PublicDataset Cifar10() {
  const RemoteFile archive = {
      .name = "cifar-10-binary.tar.gz",
      .contents =
          {
              {"data_batch_1.bin", "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5"},
              {"data_batch_2.bin", "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed"},
              {"data_batch_3.bin", "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67"},
              {"data_batch_4.bin", "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48"},
              {"data_batch_5.bin", "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add"},
              {"test_batch.bin", "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b"},
          },
  };
  return {
      .name = "cifar10",
      .format = PublicDataset::Format::kCifar,
      .folder_names = {"cifar10", "cifar"},
      .class_names = {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"},
      .digest = "c60453c8328a7b68a2523f20456c300f",
      .mirrors = {"https://www.cs.toronto.edu/~kriz/",
                  "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/gluon/dataset/cifar10/"},
      .files = {archive},
  };
}

}  // namespace

std::span<const PublicDataset> Catalog() {
  static const std::vector<PublicDataset> kCatalog = {Mnist(), FashionMnist(), Cifar10()};
  return kCatalog;
}

const PublicDataset* FindInCatalog(std::string_view name) {
  const auto found = std::ranges::find(Catalog(), name, &PublicDataset::name);
  return found == Catalog().end() ? nullptr : &*found;
}

}  // namespace lockstep::data
