load("@deps//:prefix.bzl", DEPS = "PREFIX")
load("@gloo//:build.bzl", "WITH_GLOO")
load("@torch//:build.bzl", "WITH_CUDA")
load("//third_party/toolchain:toolchain.bzl", "TRIPLE")

# Every plugin that this build can make.
filegroup(
    name = "comm_plugins",
    srcs = ["//comm_plugins/%s:liblockstep_%s.so" % (name, name) for name, available in [
        ("gloo", WITH_GLOO),
        ("mpi", True),
        ("nccl", WITH_CUDA),
        ("shm", True),
    ] if available],
    visibility = ["//visibility:public"],
)

sh_test(
    name = "exports_test",
    size = "small",
    srcs = ["exports_test.sh"],
    args = [
        DEPS + "/bin/" + TRIPLE,
        "$(rootpaths :comm_plugins)",
    ],
    data = [":comm_plugins"],
)

sh_test(
    name = "presence_test",
    size = "small",
    srcs = ["presence_test.sh"],
    args = ["$(rootpaths :comm_plugins)"],
    data = [":comm_plugins"],
)
