package(default_visibility = [
    "//models:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "gradient_receiver",
    hdrs = ["gradient_receiver.h"],
    deps = ["@torch"],
)

cc_library(
    name = "kernels",
    srcs = [
        "batch_counts.cc",
        "batch_norm.cc",
        "convolution.cc",
        "cross_entropy.cc",
        "kernel_support.h",
        "linear.cc",
        "max_pool.cc",
        "small_linear.cc",
        "small_linear.h",
        "sync_batch_norm.cc",
    ],
    hdrs = ["batch_counts.h"],
    copts = [
        "-fopenmp",
        "-fno-trapping-math",
        "-fvect-cost-model=dynamic",
    ],
    deps = [
        ":gradient_receiver",
        "//base:vectorized",
        "//include:kernels",
        "@torch",
        "@torch//:openmp",  # keep
    ],
)

cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":kernels",
        "//base:testing",
        "@deps//:gtest_main",
        "@torch",
    ],
)
