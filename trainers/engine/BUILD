package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        ":replica_buffers",
        "//base:status",
        "//include:model",
        "//trainers/device:cuda_calls",
        "//trainers/device:setup",
        "//trainers/device:side_stream",
        "//trainers/settings:config",
        "//trainers/shard:sharded_operators",
        "//trainers/shard:sharded_sync",
        "//trainers/sync:checksum",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "pass",
    srcs = ["pass.cc"],
    hdrs = ["pass.h"],
    deps = [
        ":engine",
        ":step_log",
        "//base:status",
        "//trainers/safeguards:audit",
        "//trainers/safeguards:recovery",
        "//trainers/safeguards:self_test",
        "@deps//:absl",
    ],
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
    name = "step_log",
    srcs = ["step_log.cc"],
    hdrs = ["step_log.h"],
    deps = [
        "//base:packing",
        "//trainers/record",
        "@torch",
    ],
)
