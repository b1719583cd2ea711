package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "tree",
    srcs = ["tree.cc"],
    hdrs = ["tree.h"],
)

cc_library(
    name = "flat_layout",
    srcs = ["flat_layout.cc"],
    hdrs = ["flat_layout.h"],
    deps = [
        "//include:model",
        "@torch",
    ],
)

cc_library(
    name = "scratch",
    hdrs = ["scratch.h"],
    deps = ["@torch"],
)

cc_library(
    name = "collectives",
    srcs = ["collectives.cc"],
    hdrs = ["collectives.h"],
    deps = [
        ":checksum",
        ":scratch",
        "//base:status",
        "//comm:communicator",
        "//trainers/device:cuda_calls",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "reduction",
    srcs = ["reduction.cc"],
    hdrs = ["reduction.h"],
    deps = [
        ":arithmetic",
        ":collectives",
        ":scratch",
        ":tree",
        ":tree_stage",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "accumulator",
    srcs = ["accumulator.cc"],
    hdrs = ["accumulator.h"],
    deps = [
        ":arithmetic",
        ":checksum",
        ":gradient_intake",
        ":tree",
        "@torch",
    ],
)

cc_library(
    name = "progress_thread",
    srcs = ["progress_thread.cc"],
    hdrs = ["progress_thread.h"],
    deps = [
        ":collectives",
        "//models:torch_errors",
        "@deps//:absl",
    ],
)

cc_library(
    name = "gradient_sync",
    srcs = ["gradient_sync.cc"],
    hdrs = ["gradient_sync.h"],
    deps = [
        ":accumulator",
        ":arithmetic",
        ":strategy",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "arithmetic",
    srcs = ["arithmetic.cc"],
    hdrs = ["arithmetic.h"],
    copts = ["-fopenmp"],
    deps = [
        "//base:vectorized",
        "@torch",
        "@torch//:openmp",
    ],
)

cc_library(
    name = "strategy",
    srcs = glob(["strategies/*.cc"]),
    hdrs = ["strategy.h"],
    deps = [
        ":collectives",
        ":flat_layout",
        ":progress_thread",
        ":reduction",
        ":scratch",
        ":timeline",
        "//base:status",
        "//trainers/device:side_stream",
        "//trainers/settings:choices",
        "//trainers/settings:config",
        "@deps//:absl",
        "@torch",
    ],
    alwayslink = True,  # keep: nothing refers to a strategy but by its name.
)

cc_test(
    name = "sync_test",
    srcs = ["sync_test.cc"],
    deps = [
        ":checksum",
        ":gradient_sync",
        "//base:testing",
        "//comm/testing:ranks",
        "//include:kernels",
        "//models/kernels",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    copts = ["-fopenmp"],
    deps = [
        "//base:vectorized",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "tree_stage",
    srcs = ["tree_stage.cc"],
    hdrs = ["tree_stage.h"],
    deps = [
        ":arithmetic",
        ":collectives",
        ":scratch",
        ":tree",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "timeline",
    srcs = ["timeline.cc"],
    hdrs = ["timeline.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "gradient_intake",
    srcs = ["gradient_intake.cc"],
    hdrs = ["gradient_intake.h"],
    deps = [
        ":flat_layout",
        "//models/kernels:gradient_receiver",
        "//models/kernels:kernel_node",
        "@deps//:absl",
        "@torch",
    ],
)
