load("@gloo//:build.bzl", "WITH_GLOO")
load("@torch//:build.bzl", "LOCKED", "ROOT", "WITH_CUDA")

sh_binary(
    name = "bundle",
    srcs = ["pack"],
    data = glob(["*.py"]) + [
        "accept",
        "//comm_plugins/conformance:lockstep-conformance",
        "//experiments:pinned",
        "//tools:lockstep",
        "//tools/benchmark:peer",
    ],
    env = {"TORCH": ROOT if WITH_CUDA and WITH_GLOO and not LOCKED else ""},
)

sh_test(
    name = "training_test",
    size = "large",
    srcs = ["training_test.sh"],
    data = [
        "//experiments:pinned",
        "//tools:lockstep",
    ],
    tags = [
        "exclusive",
        "gpu",
    ],
)
