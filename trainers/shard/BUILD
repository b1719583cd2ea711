package(default_visibility = ["//trainers:__subpackages__"])

cc_library(
    name = "ownership",
    srcs = ["ownership.cc"],
    hdrs = ["ownership.h"],
    deps = [
        "//base:status",
        "//include:model",
        "//trainers/sync:collectives",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "sealed_tensor",
    srcs = ["sealed_tensor.cc"],
    hdrs = ["sealed_tensor.h"],
    deps = [
        "//models:sharded",
        "@torch",
    ],
)

cc_library(
    name = "sharded_tensors",
    srcs = ["sharded_tensors.cc"],
    hdrs = ["sharded_tensors.h"],
    deps = [
        ":ownership",
        ":sealed_tensor",
        "//base:status",
        "//include:model",
        "//trainers/device:side_stream",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "sharded_operators",
    srcs = ["sharded_operators.cc"],
    hdrs = ["sharded_operators.h"],
    deps = [
        ":sealed_tensor",
        ":sharded_tensors",
        "//models:sharded",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "sharded_sync",
    srcs = ["sharded_sync.cc"],
    hdrs = ["sharded_sync.h"],
    deps = [
        ":sealed_tensor",
        ":sharded_tensors",
        "//base:status",
        "//trainers/settings:config",
        "//trainers/sync:arithmetic",
        "//trainers/sync:checksum",
        "//trainers/sync:gradient_intake",
        "//trainers/sync:tree",
        "//trainers/sync:tree_stage",
        "@deps//:absl",
        "@torch",
    ],
)
