load("@gloo//:build.bzl", "WITH_GLOO")
load("@torch//:build.bzl", "LOCKED", "ROOT", "WITH_CUDA")

CHECKS = glob(["*.py"]) + [
    "//comm_plugins/conformance:lockstep-conformance",
    "//experiments:pinned",
    "//tools:lockstep",
    "//tools/benchmark:peer",
]

sh_binary(
    name = "acceptance",
    srcs = ["start"],
    data = CHECKS,
)

sh_binary(
    name = "bundle",
    srcs = ["pack"],
    data = CHECKS + ["accept"],
    env = {"TORCH": ROOT if WITH_CUDA and WITH_GLOO and not LOCKED else ""},
)

test_suite(
    name = "training_test",
    tests = ["//tools/gpu/tests:training_test"],
)
