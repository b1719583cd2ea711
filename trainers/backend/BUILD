package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "request",
    srcs = ["request.cc"],
    hdrs = ["request.h"],
    deps = [
        "//base:status",
        "//trainers/device:side_stream",
        "//trainers/sync:collectives",
        "//trainers/sync:reduction",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "negotiator",
    srcs = ["negotiator.cc"],
    hdrs = ["negotiator.h"],
    deps = [
        ":request",
        "//base:packing",
        "//base:status",
        "//comm:plugin_choice",
        "//comm/membership:diagnosis",
        "//models:torch_errors",
        "//trainers/api:client",
        "//trainers/device:setup",
        "@deps//:absl",
        "@torch",
    ],
)
