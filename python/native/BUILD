cc_library(
    name = "bridge",
    srcs = ["bridge.cc"],
    hdrs = ["bridge.h"],
    deps = [
        "//models:torch_errors",
        "//trainers:group",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "own_mpi",
    srcs = ["own_mpi.cc"],
    hdrs = ["own_mpi.h"],
    deps = [
        "//base:packing",
        "//base:status",
        "//comm/agent:mpi_session",
        "//trainers:group",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "libbinding.so",
    srcs = [
        "group.cc",
        "layers.cc",
        "run.cc",
    ],
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--no-undefined,--version-script=$(location exports.lds)"],
    linkshared = True,
    visibility = ["//python:__subpackages__"],
    deps = [
        ":bridge",
        ":own_mpi",
        "//base:status",
        "//models/kernels",
        "//trainers/api:run_state",
        "//trainers/backend:negotiator",
    ],
)
