package(default_visibility = [
    "//experiments:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

exports_files(["data_parallel.h"])

cc_library(
    name = "timeline",
    srcs = ["timeline.cc"],
    hdrs = ["timeline.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "schedule",
    srcs = ["schedule.cc"],
    hdrs = ["schedule.h"],
)

cc_library(
    name = "optimizer",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    deps = [
        "//models:model",
        "//trainers/sync:flat_layout",
        "@torch",
    ],
)

cc_library(
    name = "replica_buffers",
    srcs = ["replica_buffers.cc"],
    hdrs = ["replica_buffers.h"],
    deps = [
        "//models:model",
        "@torch",
    ],
)

cc_library(
    name = "packing",
    hdrs = ["packing.h"],
)

cc_library(
    name = "evaluation",
    srcs = ["evaluation.cc"],
    hdrs = ["evaluation.h"],
    deps = [
        ":packing",
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//models:model",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "trainer",
    srcs = ["trainer.cc"],
    hdrs = ["trainer.h"],
    deps = [
        ":evaluation",
        ":optimizer",
        ":replica_buffers",
        ":schedule",
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//data:sampler",
        "//models:model",
        "//models:torch_errors",
        "//models/kernels",
        "//trainers/device:cuda_calls",
        "//trainers/device:setup",
        "//trainers/device:side_stream",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "checkpoint",
    srcs = ["checkpoint.cc"],
    hdrs = ["checkpoint.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//models:safetensors",
        "@deps//:absl",
    ],
)

cc_library(
    name = "trainer_state",
    srcs = ["trainer_state.cc"],
    hdrs = ["trainer_state.h"],
    deps = [
        ":checkpoint",
        ":trainer",
        "//base:status",
        "//comm:job",
        "//models:weights",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "loop",
    srcs = ["loop.cc"],
    hdrs = ["loop.h"],
    deps = [
        ":checkpoint",
        ":packing",
        ":trainer",
        ":trainer_state",
        "//base:status",
        "//comm:job",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "trainer_test",
    srcs = ["trainer_test.cc"],
    deps = [
        ":trainer",
        ":trainer_state",
        "//base:testing",
        "//comm/testing:ranks",
        "//data:sampler",
        "//models:layers",
        "//models:make_model",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_library(
    name = "data_parallel_state",
    srcs = ["data_parallel_state.cc"],
    hdrs = ["data_parallel_state.h"],
    deps = [
        ":replica_buffers",
        "//base:status",
        "//comm:job",
        "//models:model",
        "//trainers/sync:collectives",
        "//trainers/sync:flat_layout",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "data_parallel",
    srcs = ["data_parallel.cc"],
    hdrs = ["data_parallel.h"],
    deps = [
        ":data_parallel_state",
        ":packing",
        "//base:choice",
        "//base:status",
        "//base:version",
        "//comm:job",
        "//data:sampler",
        "//models:torch_errors",
        "//trainers/device:setup",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "checkpoint_test",
    size = "small",
    srcs = ["checkpoint_test.cc"],
    deps = [
        ":checkpoint",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)
