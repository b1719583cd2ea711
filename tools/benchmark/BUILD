sh_binary(
    name = "benchmark",
    srcs = ["start"],
    data = glob(["*.py"]) + [
        "//experiments:pinned",
        "//tools:lockstep",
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
