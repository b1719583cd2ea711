package(default_visibility = ["//tools:__subpackages__"])

exports_files(["bazel"])

cc_library(
    name = "command",
    hdrs = ["command.h"],
    deps = ["@deps//:absl"],
)
