package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "evaluation",
    srcs = ["evaluation.cc"],
    hdrs = ["evaluation.h"],
    deps = [
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//include:model",
        "//trainers:packing",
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
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//data:sampler",
        "//include:model",
        "//models:torch_errors",
        "//models/kernels",
        "//trainers:replica_buffers",
        "//trainers/device:cuda_calls",
        "//trainers/device:setup",
        "//trainers/device:side_stream",
        "//trainers/optim:optimizer",
        "//trainers/optim:schedule",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "trainer_test",
    srcs = ["trainer_test.cc"],
    deps = [
        ":trainer",
        "//base:testing",
        "//comm/testing:ranks",
        "//data:sampler",
        "//models:layers",
        "//models:make_model",
        "//trainers/checkpoint:trainer_state",
        "@deps//:gtest_main",
        "@torch",
    ],
)
