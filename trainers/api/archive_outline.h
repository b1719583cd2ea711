#ifndef TRAINERS_API_ARCHIVE_OUTLINE_H_
#define TRAINERS_API_ARCHIVE_OUTLINE_H_

#include <string>
#include <vector>

#include "lockstep/model.h"

namespace torch::serialize {
class InputArchive;
class OutputArchive;
}  // namespace torch::serialize

// LibTorch's optimizers show their state only to archives, whose files can hold code. So an archive is never made into
// a file. It is taken apart in memory, which copies no tensor. All functions may throw.
namespace lockstep::trainers {

struct ArchiveParts {
  std::string outline;  // JSON, which has all but the tensors' values.
  std::vector<models::NamedTensor> tensors;
};

ArchiveParts TakeApart(torch::serialize::InputArchive& archive);
// Tensors on the CPU to fill for an outline.
std::vector<models::NamedTensor> EmptyTensorsOf(const std::string& outline);
torch::serialize::InputArchive PutTogether(const ArchiveParts& parts);
torch::serialize::InputArchive Reopened(torch::serialize::OutputArchive& archive);

// Opens an archive's file, as older checkpoints hold one, unless it has anything that loading would run.
torch::serialize::InputArchive OpenPlainArchive(const std::string& bytes);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_ARCHIVE_OUTLINE_H_
