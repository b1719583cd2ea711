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
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//include:model",
        "//models/kernels",
        "//trainers/session:evaluation_batches",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "classification_test",
    srcs = ["classification_test.cc"],
    deps = [
        ":classification",
        "//base:testing",
        "//comm/testing:ranks",
        "//data:sampler",
        "//include:layers",
        "//include:registry",
        "//models:layers",
        "//models:make_model",
        "//trainers/checkpoint:state",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_library(
    name = "classification",
    srcs = ["classification.cc"],
    hdrs = ["classification.h"],
    deps = [
        ":evaluation",
        "//base:status",
        "//comm:job",
        "//data:batches",
        "//data:dataset",
        "//data:sampler",
        "//include:kernels",
        "//include:model",
        "//models:make_model",
        "//models:torch_errors",
        "//models/kernels",
        "//trainers/checkpoint",
        "//trainers/checkpoint:reader",
        "//trainers/checkpoint:state",
        "//trainers/device:setup",
        "//trainers/engine",
        "//trainers/engine:pass",
        "//trainers/engine:step_log",
        "//trainers/optim:optimizer",
        "//trainers/optim:schedule",
        "@deps//:absl",
        "@torch",
    ],
)
