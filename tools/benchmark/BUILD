load("@torch//:build.bzl", "LOCKED", "WITH_CUDA")

sh_binary(
    name = "benchmark",
    srcs = ["start"],
    data = glob(["*.py"]) + [
        ":large_matmul",
        "//experiments:pinned",
        "//python:checks",
        "//tools:lockstep",
    ] + (["//python:package"] if LOCKED and not WITH_CUDA else []),
)

cc_binary(
    name = "large_matmul",
    srcs = ["large_matmul.cc"],
    deps = [
        "//models/kernels/matmul",
        "@torch",
    ],
)
