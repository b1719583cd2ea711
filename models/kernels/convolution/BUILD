load("//models/kernels:copts.bzl", "KERNEL_COPTS")

cc_library(
    name = "convolution",
    srcs = [
        "by_taps.cc",
        "unfolded.cc",
        "winograd.cc",
        "winograd_transforms.cc",
    ],
    hdrs = [
        "convolution.h",
        "winograd_transforms.h",
    ],
    copts = KERNEL_COPTS,
    visibility = ["//models:__subpackages__"],
    deps = [
        "//base:vectorized",
        "//models/kernels/matmul",
        "//models/kernels/matmul:micro_kernel",
        "@torch",
        "@torch//:openmp",  # keep
    ],
)
