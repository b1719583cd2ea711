load("@torch//:build.bzl", "WITH_CUDA")
load("//comm_plugins/conformance:conformance.bzl", "conformance_test")
load("//comm_plugins/kit:plugin.bzl", "comm_plugin", "only_if")

SRCS = [
    "channel.cc",
    "channel.h",
    "environment.cc",
    "environment.h",
    "nccl_plugin.cc",
]

KIT = [
    "//comm/abi",
    "//comm_plugins/kit:plugin",
    "//comm_plugins/kit:status",
    "//comm_plugins/kit:store",
    "//comm_plugins/kit:waiting",
]

comm_plugin(
    name = "liblockstep_nccl.so",
    srcs = SRCS,
    target_compatible_with = only_if(WITH_CUDA),
    deps = KIT + [
        "@torch//:cudart",
        "@torch//:nccl",
    ],
)

# In a CPU build there is no such file, so the test fails rather than being skipped.
cc_test(
    name = "gpu_conformance_test",
    size = "large",
    args = [
        "--timeout=240",
        "comm_plugins/nccl/liblockstep_nccl.so",
    ],
    data = [":liblockstep_nccl.so"] if WITH_CUDA else [],
    tags = [
        "exclusive",
        "gpu",
    ],
    deps = ["//comm_plugins/conformance:main"],
)

cc_library(
    name = "on_double",
    testonly = True,
    srcs = SRCS,
    copts = ["-O0"],
    deps = KIT + [
        "//tools/gpu/double",
        "@nccl_headers",
    ],
    alwayslink = True,
)

# It exports the double's CUDA functions for the suite, and keeps to them where LibTorch has loaded the real ones.
cc_binary(
    name = "libnccl_on_double.so",
    testonly = True,
    linkopts = ["-Wl,-Bsymbolic,--no-undefined"],
    linkshared = True,
    deps = [":on_double"],
)

conformance_test(
    name = "double_conformance_test",
    plugin = ":libnccl_on_double.so",
)

cc_test(
    name = "nccl_plugin_test",
    size = "small",
    srcs = ["nccl_plugin_test.cc"],
    deps = [
        ":on_double",
        "//comm/abi",
        "//comm_plugins/conformance:file_store",
        "//tools/gpu/double:headers",
        "@deps//:gtest_main",
        "@nccl_headers",
    ],
)
