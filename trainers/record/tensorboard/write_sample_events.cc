// Writes the events of a run that was killed after step 300 and resumed from step 200, for the real TensorBoard to
// read back in .ci/full.d/tensorboard.

#include "absl/log/check.h"
#include "trainers/record/tensorboard/event_writer.h"

namespace {

void WriteSteps(const char* folder, int first, int last, double offset) {
  auto writer = lockstep::trainers::EventWriter::Open(folder, first);
  CHECK_OK(writer.status());
  for (int step = first; step <= last; ++step) writer->AddScalar("train/loss", step, offset + step / 4.0);
  CHECK_OK(writer->Flush());
}

}  // namespace

int main(int argc, char** argv) {
  CHECK_EQ(argc, 2) << "usage: write_sample_events FOLDER";
  WriteSteps(argv[1], 1, 300, 0);
  WriteSteps(argv[1], 200, 250, 1000);
}
