package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "timeline",
    srcs = ["timeline.cc"],
    hdrs = ["timeline.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "replica_buffers",
    srcs = ["replica_buffers.cc"],
    hdrs = ["replica_buffers.h"],
    deps = [
        "//include:model",
        "@torch",
    ],
)

cc_library(
    name = "packing",
    hdrs = ["packing.h"],
)

cc_library(
    name = "loop",
    srcs = ["loop.cc"],
    hdrs = ["loop.h"],
    deps = [
        ":packing",
        "//base:status",
        "//comm:job",
        "//trainers/checkpoint",
        "//trainers/checkpoint:trainer_state",
        "//trainers/tasks:trainer",
        "@deps//:absl",
        "@torch",
    ],
)
