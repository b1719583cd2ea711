#include "data/sources/sample.h"

#include "base/status.h"
#include "data/formats/idx.h"
#include "data/formats/unpack.h"
#include "data/sources/catalog.h"

// Has the assembler put a file between two symbols.
#define EMBED(symbol, file)                                                                                 \
  asm(".pushsection .rodata\n" #symbol ": .incbin \"data/sample/" file "\"\n" #symbol "End:\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char symbol[], symbol##End[]

EMBED(kTrainImages, "train-images-idx3-ubyte.gz");
EMBED(kTrainLabels, "train-labels-idx1-ubyte.gz");
EMBED(kTestImages, "t10k-images-idx3-ubyte.gz");
EMBED(kTestLabels, "t10k-labels-idx1-ubyte.gz");

namespace lockstep::data {
namespace {

constexpr char kLocation[] = "the sample built into Lockstep";

absl::StatusOr<Split> ReadSplit(std::string_view packed_images, std::string_view packed_labels, int64_t classes) {
  const SizeLimit limit;
  ASSIGN_OR_RETURN(const Blob images, Decompress({.name = kLocation, .bytes = packed_images}, limit));
  ASSIGN_OR_RETURN(const Blob labels, Decompress({.name = kLocation, .bytes = packed_labels}, limit));
  return ParseIdx(images, labels, classes);
}

}  // namespace

absl::StatusOr<Dataset> ReadSample() {
  Dataset dataset = {.class_names = FindInCatalog("fashion-mnist")->class_names, .location = kLocation};
  dataset.classes = dataset.class_names.size();
  ASSIGN_OR_RETURN(dataset.train,
                   ReadSplit({kTrainImages, kTrainImagesEnd}, {kTrainLabels, kTrainLabelsEnd}, dataset.classes));
  ASSIGN_OR_RETURN(dataset.test,
                   ReadSplit({kTestImages, kTestImagesEnd}, {kTestLabels, kTestLabelsEnd}, dataset.classes));
  return dataset;
}

}  // namespace lockstep::data
