load("@torch//:build.bzl", "WITH_CUDA")

package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "gpus",
    srcs = ["gpus.cc"],
    hdrs = ["gpus.h"],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "setup",
    srcs = ["setup.cc"],
    hdrs = ["setup.h"],
    deps = [
        ":cuda_calls",
        ":gpus",
        "//base:openmp_marker",
        "//base:sha256",
        "//models/kernels/matmul:micro_kernel",
        "//trainers/settings:config",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "side_stream",
    srcs = ["side_stream.cc"],
    hdrs = ["side_stream.h"],
    deps = [
        ":cuda_calls",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "cuda_calls",
    srcs = ["cuda_calls.cc" if WITH_CUDA else "cuda_calls_absent.cc"],
    hdrs = ["cuda_calls.h"],
    # So that builds with and without CUDA on one LibTorch share all other objects.
    implementation_deps = ["@torch//:cudart"],
    deps = [
        "@deps//:absl",
        "@torch",
    ],
)

cc_binary(
    name = "fake_driver/libcuda.so.1",
    testonly = True,
    srcs = ["fake_driver.c"],
    linkshared = True,
)
