#ifndef PYTHON_NATIVE_OWN_MPI_H_
#define PYTHON_NATIVE_OWN_MPI_H_

#include <memory>

#include "absl/status/status.h"
#include "comm/agent/mpi_session.h"
#include "trainers/group.h"

namespace lockstep::python {

// MPI for ranks on one host that no mpirun started, as under torchrun or mp.spawn: rank 0 runs its runtime.
class OwnMpi {
 public:
  // In place of Group::Connect, on a thread that outlives the job. This too must outlive the job.
  absl::Status Connect(trainers::Group& group);

 private:
  std::unique_ptr<comm::MpiSession> session_;
};

}  // namespace lockstep::python

#endif  // PYTHON_NATIVE_OWN_MPI_H_
