load("//models/kernels:copts.bzl", "KERNEL_COPTS")

package(default_visibility = [
    "//models:__subpackages__",
    "//tools/benchmark:__pkg__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "micro_kernel",
    srcs = ["micro_kernel.cc"],
    hdrs = ["micro_kernel.h"],
)

cc_library(
    name = "matmul",
    srcs = [
        "matmul.cc",
        "packing.cc",
        "packing.h",
        "pairing.cc",
        "pairing.h",
    ],
    hdrs = [
        "float_buffer.h",
        "matmul.h",
        "matrix.h",
    ],
    copts = KERNEL_COPTS,
    deps = [
        ":micro_kernel",
        "//base:vectorized",
        "@torch",
        "@torch//:openmp",  # keep
    ],
)

cc_test(
    name = "matmul_test",
    srcs = ["matmul_test.cc"],
    deps = [
        ":matmul",
        ":micro_kernel",
        "@deps//:gtest_main",
        "@torch",
    ],
)
