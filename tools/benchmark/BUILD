load("@torch//:build.bzl", "LOCKED", "WITH_CUDA")

sh_binary(
    name = "benchmark",
    srcs = ["start"],
    data = glob(["*.py"]) + [
        "//experiments:pinned",
        "//tools:lockstep",
    ] + (["//python:package"] if LOCKED and not WITH_CUDA else []),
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
