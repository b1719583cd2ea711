package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "admission",
    srcs = ["admission.cc"],
    hdrs = ["admission.h"],
    deps = [
        ":protocol",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "change",
    hdrs = ["change.h"],
)

cc_library(
    name = "diagnosis",
    srcs = ["diagnosis.cc"],
    hdrs = ["diagnosis.h"],
    deps = [
        ":protocol",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "protocol",
    srcs = ["protocol.cc"],
    hdrs = ["protocol.h"],
    deps = [
        ":change",
        "//comm/launch:launch_environment",
        "//comm/wire:message",
        "@deps//:absl",
    ],
)

cc_library(
    name = "timing",
    hdrs = ["timing.h"],
)

cc_library(
    name = "peer",
    hdrs = ["peer.h"],
    deps = [
        ":action",
        ":protocol",
    ],
)

cc_library(
    name = "newcomers",
    srcs = ["newcomers.cc"],
    hdrs = ["newcomers.h"],
    deps = [
        ":peer",
        ":timing",
        "//base:status",
    ],
)

cc_library(
    name = "faults",
    srcs = ["faults.cc"],
    hdrs = ["faults.h"],
    deps = [
        ":diagnosis",
        ":protocol",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "stalls",
    srcs = ["stalls.cc"],
    hdrs = ["stalls.h"],
    deps = [
        ":action",
        ":diagnosis",
        ":timing",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "membership",
    srcs = ["membership.cc"],
    hdrs = ["membership.h"],
    deps = [
        ":action",
        ":admission",
        ":diagnosis",
        ":faults",
        ":newcomers",
        ":peer",
        ":protocol",
        ":stalls",
        ":timing",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "action",
    hdrs = ["action.h"],
    deps = ["//comm/wire:message"],
)

cc_library(
    name = "worker_group",
    srcs = ["worker_group.cc"],
    hdrs = ["worker_group.h"],
    deps = [":protocol"],
)

cc_library(
    name = "restart_policy",
    srcs = ["restart_policy.cc"],
    hdrs = ["restart_policy.h"],
    deps = [":worker_group"],
)

cc_library(
    name = "simulation",
    testonly = True,
    srcs = ["simulation.cc"],
    hdrs = ["simulation.h"],
    deps = [
        ":action",
        ":membership",
        "@deps//:absl",
    ],
)

cc_test(
    name = "membership_test",
    size = "small",
    srcs = [
        "membership_test.cc",
        "worker_group_test.cc",
    ],
    deps = [
        ":membership",
        ":restart_policy",
        ":simulation",
        ":worker_group",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)
