#!/usr/bin/env bash
# tools/bazel run //python:wheel [-- --out=FOLDER] [--torch=VERSION]...
set -euo pipefail
checkout=${BUILD_WORKSPACE_DIRECTORY:?start it with: tools/bazel run //python:wheel}
python=$("$checkout/third_party/conda/install" "$checkout/third_party/locks/ddp.lock")/bin/python
cd "$BUILD_WORKING_DIRECTORY"
exec "$python" -B "$checkout/python/distribution/backend.py" "$@"
