load(":copts.bzl", "KERNEL_COPTS")

package(default_visibility = [
    "//models:__subpackages__",
    "//python:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "elementary",
    srcs = ["elementary.cc"],
    hdrs = ["elementary.h"],
    visibility = ["//:__subpackages__"],
    deps = ["@torch//:sleef"],
)

cc_library(
    name = "gradient_receiver",
    hdrs = ["gradient_receiver.h"],
    deps = ["@torch"],
)

cc_library(
    name = "kernel_node",
    srcs = ["kernel_node.cc"],
    hdrs = ["kernel_node.h"],
    deps = [
        "//models:sharded",
        "@torch",
    ],
)

cc_library(
    name = "kernels",
    srcs = [
        "average_pool.cc",
        "batch_counts.cc",
        "batch_norm.cc",
        "convolve.cc",
        "cross_entropy.cc",
        "draws.cc",
        "kernel_choice.cc",
        "kernel_support.h",
        "linear.cc",
        "max_pool.cc",
        "sync_batch_norm.cc",
    ],
    hdrs = [
        "batch_counts.h",
        "draws.h",
        "kernel_choice.h",
    ],
    copts = KERNEL_COPTS,
    deps = [
        ":elementary",
        ":gradient_receiver",
        ":kernel_node",
        "//base:vectorized",
        "//include:kernels",
        "//models:sharded",
        "//models/kernels/convolution",
        "//models/kernels/matmul",
        "//models/kernels/matmul:micro_kernel",
        "@torch",
        "@torch//:openmp",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":kernel_node",
        ":kernels",
        "//base:testing",
        "@deps//:gtest_main",
        "@torch",
    ],
)
