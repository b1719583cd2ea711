load("@gloo//:build.bzl", "WITH_GLOO")
load("//comm_plugins/kit:plugin.bzl", "only_if")

cc_library(
    name = "bench_command",
    srcs = ["bench_command.cc"],
    hdrs = ["bench_command.h"],
    data = [":direct_libraries"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":bench_settings",
        ":direct",
        ":gpu_memory",
        ":measurement",
        "//base:files",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//comm:plugin",
        "//comm/agent",
        "//models:torch_errors",
        "//tools/cli:command",
        "//tools/cli/launcher:cluster_flags",
        "@deps//:absl",
    ],
)

cc_library(
    name = "bench_settings",
    srcs = ["bench_settings.cc"],
    hdrs = ["bench_settings.h"],
    deps = [
        ":measurement",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//tools/cli:command",
        "@deps//:absl",
    ],
)

cc_library(
    name = "direct",
    hdrs = ["direct.h"],
    deps = ["//comm/abi"],
)

cc_library(
    name = "gpu_memory",
    srcs = ["gpu_memory.cc"],
    hdrs = ["gpu_memory.h"],
    copts = ["-Og"],
    deps = [
        ":measurement",
        "//base:status",
        "//trainers/device:cuda_calls",
        "//trainers/device:gpus",
        "//trainers/device:setup",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "measurement",
    srcs = ["measurement.cc"],
    hdrs = ["measurement.h"],
    deps = [
        ":direct",
        "//base:status",
        "//comm:communicator",
        "@deps//:absl",
    ],
)

# An installation has them beside the plugins.
filegroup(
    name = "direct_libraries",
    srcs = [":libdirect_mpi.so"] + ([":libdirect_gloo.so"] if WITH_GLOO else []),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
)

cc_binary(
    name = "libdirect_mpi.so",
    srcs = ["direct_mpi.cc"],
    linkshared = True,
    deps = [
        ":direct",
        "@mpi",
    ],
)

cc_binary(
    name = "libdirect_gloo.so",
    srcs = ["direct_gloo.cc"],
    copts = ["-fvect-cost-model=dynamic"],
    linkshared = True,
    target_compatible_with = only_if(WITH_GLOO),
    deps = [
        ":direct",
        "@gloo",
    ],
)

cc_test(
    name = "bench_test",
    size = "small",
    srcs = ["bench_test.cc"],
    deps = [
        ":bench_settings",
        ":measurement",
        "//base:testing",
        "//comm/testing:ranks",
        "//comm/testing:test_plugin",
        "@deps//:gtest_main",
    ],
)
