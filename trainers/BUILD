package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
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
        ":engine",
        ":group",
        ":pass",
        ":step_log",
        "//base:status",
        "//base:stop_signals",
        "//comm:job",
        "//models/io:weights",
        "//trainers/checkpoint",
        "//trainers/checkpoint:state",
        "//trainers/optim:schedule",
        "//trainers/record:journal",
        "//trainers/safeguards:audit",
        "//trainers/safeguards:recovery",
        "//trainers/safeguards:roll_call",
        "//trainers/safeguards:self_test",
        "@deps//:absl",
        "@torch",
    ],
)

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
        "//trainers/sync:checksum",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "group",
    srcs = ["group.cc"],
    hdrs = ["group.h"],
    deps = [
        "//base:status",
        "//base:version",
        "//comm:job",
        "//comm:plugin",
        "//models:torch_errors",
        "//trainers/device:gpus",
        "//trainers/device:setup",
        "//trainers/record",
        "//trainers/settings",
        "//trainers/settings:config",
        "//trainers/sync:collectives",
        "@deps//:absl",
    ],
)

cc_library(
    name = "step_log",
    srcs = ["step_log.cc"],
    hdrs = ["step_log.h"],
    deps = [
        ":packing",
        "//trainers/record",
        "@torch",
    ],
)

cc_library(
    name = "evaluation_batches",
    srcs = ["evaluation_batches.cc"],
    hdrs = ["evaluation_batches.h"],
    deps = [
        ":packing",
        "//base:status",
        "//comm:job",
        "//trainers/optim:schedule",
        "@deps//:absl",
    ],
)

cc_library(
    name = "job_options",
    hdrs = ["job_options.h"],
    deps = [
        "//comm:job",
        "//trainers/settings:config",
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
