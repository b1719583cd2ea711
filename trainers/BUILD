package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "group",
    srcs = ["group.cc"],
    hdrs = ["group.h"],
    deps = [
        "//base:status",
        "//base:version",
        "//comm:job",
        "//comm:plugin",
        "//models:torch_errors",
        "//trainers/device:gpus",
        "//trainers/device:setup",
        "//trainers/record",
        "//trainers/settings",
        "//trainers/settings:config",
        "//trainers/sync:collectives",
        "@deps//:absl",
    ],
)

cc_library(
    name = "job_options",
    hdrs = ["job_options.h"],
    deps = [
        "//comm:job",
        "//trainers/settings:config",
    ],
)
