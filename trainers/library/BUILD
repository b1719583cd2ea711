package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "data_parallel_state",
    srcs = ["data_parallel_state.cc"],
    hdrs = ["data_parallel_state.h"],
    deps = [
        "//base:status",
        "//comm:job",
        "//include:model",
        "//trainers:replica_buffers",
        "//trainers/sync:collectives",
        "//trainers/sync:flat_layout",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "data_parallel",
    srcs = ["data_parallel.cc"],
    deps = [
        ":data_parallel_state",
        "//base:choice",
        "//base:status",
        "//base:version",
        "//comm:job",
        "//data:sampler",
        "//include:data_parallel",
        "//models:torch_errors",
        "//trainers:packing",
        "//trainers/device:setup",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@torch",
    ],
)
