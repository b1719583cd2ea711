#include "tools/cli.h"

int main(int argc, char** argv) { return lockstep::Main(argc, argv); }
