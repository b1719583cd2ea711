#include <unistd.h>

#include <cstdio>

#include "lockstep/cli.h"

int main(int argc, char** argv) {
  const int status = lockstep::Main(argc, argv);
  // LibTorch's exit handlers only free memory, and on a busy machine they would hold up the news of a failure.
  fflush(nullptr);
  _exit(status);
}
