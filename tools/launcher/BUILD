package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "cluster_flags",
    hdrs = ["cluster_flags.h"],
    deps = [
        "//comm:launch_environment",
        "//tools:command",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launcher",
    hdrs = ["launcher.h"],
    deps = [
        ":cluster_flags",
        "//comm:job",
        "//comm:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "pinning",
    hdrs = ["pinning.h"],
    deps = ["//comm:launch_environment"],
)
