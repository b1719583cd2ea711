cc_library(
    name = "double",
    testonly = True,
    srcs = [
        "cuda_double.cc",
        "nccl_double.cc",
        "stream.h",
    ],
    copts = ["-O0"],
    visibility = ["//comm_plugins/nccl:__pkg__"],
    deps = [
        "//comm/abi",
        "//comm_plugins/conformance:file_store",
        "//comm_plugins/example:embedded",
        "@nccl_headers",
    ],
    alwayslink = True,
)
