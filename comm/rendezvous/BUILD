package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "torchrun_store",
    srcs = ["torchrun_store.cc"],
    hdrs = ["torchrun_store.h"],
    deps = [
        "//base:status",
        "//comm/wire:network",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "meeting_point",
    srcs = ["meeting_point.cc"],
    hdrs = ["meeting_point.h"],
    deps = [
        ":torchrun_store",
        "//base:status",
        "//comm:plugin",
        "//comm:plugin_communicator",
        "//comm/abi",
        "//comm/abi:as_installed",
        "//comm/launch:launch_environment",
        "//comm/wire:descriptor",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    deps = [
        ":meeting_point",
        "//base:status",
        "//base:version",
        "//comm/control:agent_channel",
        "//comm/control:awake_clock",
        "//comm/control:dismissal",
        "//comm/control:hub",
        "//comm/launch:launch_environment",
        "//comm/membership:protocol",
        "//comm/membership:timing",
        "//comm/wire:connection",
        "//comm/wire:forks",
        "//comm/wire:network",
        "//comm/wire:secret",
        "@deps//:absl",
    ],
)
