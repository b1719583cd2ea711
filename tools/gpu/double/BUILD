load("@torch//:build.bzl", "WITH_CUDA")
load("//comm_plugins/kit:plugin.bzl", "only_if")

package(default_testonly = True)

cc_library(
    name = "headers",
    hdrs = [
        "access_log.h",
        "counts.h",
        "kernels.h",
        "machine.h",
        "memory.h",
        "nccl.h",
        "stream.h",
    ],
    visibility = ["//comm_plugins/nccl:__pkg__"],
    deps = ["@nccl_headers"],
)

# CUDA's runtime and driver, cuBLAS, cuDNN and NCCL. It needs no LibTorch, so it is in CPU builds too.
cc_library(
    name = "double",
    srcs = [
        "access_log.cc",
        "copies.cc",
        "counts.cc",
        "device.cc",
        "device.h",
        "kernels.cc",
        "libraries.cc",
        "machine.cc",
        "memory.cc",
        "nccl.cc",
        "queue.h",
        "stream.cc",
    ],
    copts = ["-O0"],
    visibility = ["//comm_plugins/nccl:__pkg__"],
    deps = [
        ":headers",
        "//comm/abi",
        "//comm_plugins/conformance:file_store",
        "//comm_plugins/example:embedded",
        "@nccl_headers",
    ],
    alwayslink = True,
)

# Preloaded, it wins over the real libraries, and by its name also answers whoever opens the driver.
cc_binary(
    name = "libcuda.so.1",
    linkopts = ["-Wl,-soname,libcuda.so.1,--no-undefined"],
    linkshared = True,
    deps = [":double"],
)

# libcuda.so.1 opens it in a process that has LibTorch.
cc_binary(
    name = "liboperators.so",
    srcs = [
        "cpu_call.cc",
        "cpu_call.h",
        "operators.cc",
    ],
    copts = ["-O0"],
    linkshared = True,
    target_compatible_with = only_if(WITH_CUDA),
    deps = [
        ":headers",
        "@torch",
        "@torch//:cudart",
    ],
)

sh_binary(
    name = "run",
    srcs = ["run.sh"],
    data = [
        ":libcuda.so.1",
        ":liboperators.so",
    ],
    visibility = ["//visibility:public"],
)

cc_test(
    name = "planted_faults_test",
    size = "small",
    srcs = ["planted_faults_test.cc"],
    deps = [
        ":double",
        ":headers",
        "@deps//:gtest_main",
        "@nccl_headers",
    ],
)
