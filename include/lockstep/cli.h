#ifndef LOCKSTEP_CLI_H_
#define LOCKSTEP_CLI_H_

namespace lockstep {

// The `lockstep` command. A program that has registered models of its own calls it from `main` and returns its result.
int Main(int argc, char** argv);

}  // namespace lockstep

#endif  // LOCKSTEP_CLI_H_
