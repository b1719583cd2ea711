package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "grace",
    hdrs = ["grace.h"],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "hub",
    srcs = ["hub.cc"],
    hdrs = ["hub.h"],
    deps = [
        ":awake_clock",
        "//base:status",
        "//comm/membership",
        "//comm/wire:connection",
        "//comm/wire:descriptor",
        "//comm/wire:forks",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_library(
    name = "watchdog",
    srcs = ["watchdog.cc"],
    hdrs = ["watchdog.h"],
    deps = [
        ":agent_channel",
        ":awake_clock",
        ":dismissal",
        "//base:status",
        "//comm:plugin_communicator",
        "//comm/membership:diagnosis",
        "//comm/membership:protocol",
        "//comm/membership:timing",
        "//comm/wire:connection",
        "//comm/wire:network",
        "//comm/wire:traffic",
        "@deps//:absl",
    ],
)

cc_library(
    name = "dismissal",
    hdrs = ["dismissal.h"],
    deps = [
        "//base:text",
        "//comm/membership:protocol",
    ],
)

cc_library(
    name = "agent_channel",
    srcs = ["agent_channel.cc"],
    hdrs = ["agent_channel.h"],
    deps = [
        "//base:status",
        "//comm/launch:launch_environment",
        "//comm/membership:protocol",
        "//comm/wire:connection",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_library(
    name = "awake_clock",
    hdrs = ["awake_clock.h"],
    deps = ["//comm/membership:timing"],
)
