load("@gloo//:build.bzl", "WITH_GLOO")

# Every plugin that this build can make.
filegroup(
    name = "comm_plugins",
    srcs = ["//comm_plugins/mpi:liblockstep_mpi.so"] + (["//comm_plugins/gloo:liblockstep_gloo.so"] if WITH_GLOO else []),
    visibility = ["//visibility:public"],
)
