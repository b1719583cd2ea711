package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

exports_files(["bazel"])

cc_binary(
    name = "lockstep",
    srcs = ["main.cc"],
    data = ["//comm_plugins"],
    visibility = ["//visibility:public"],
    deps = ["//tools/cli"],
)

# Named for `bazel run`; a binary of this name would clash with the folder.
alias(
    name = "install",
    actual = "//tools/install:from_build",
)

alias(
    name = "package",
    actual = "//tools/install:package",
)
