load("@torch//:build.bzl", "LOCKED", "WITH_CUDA")

sh_binary(
    name = "benchmark",
    srcs = ["start"],
    data = glob(["*.py"]) + [
        ":large_matmul",
        "//experiments:pinned",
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

# What the GPU acceptance script shares with the benchmark.
filegroup(
    name = "peer",
    srcs = [
        "datasets.py",
        "peer.py",
        "resnet.py",
        "runs.py",
    ],
    visibility = ["//tools/gpu:__pkg__"],
)
