package(default_visibility = ["//tools/cli/launcher:__pkg__"])

cc_library(
    name = "census",
    srcs = ["census.cc"],
    hdrs = ["census.h"],
    deps = [
        "//base:status",
        "//comm:job",
        "@deps//:absl",
    ],
)

cc_library(
    name = "crew",
    srcs = ["crew.cc"],
    hdrs = ["crew.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//tools/cli/launcher:attempt",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launcher",
    srcs = ["launcher.cc"],
    hdrs = ["launcher.h"],
    deps = [
        ":census",
        ":crew",
        ":leadership",
        "//base:status",
        "//base:text",
        "//comm/control:network",
        "//tools/cli/launcher:launch_plan",
        "@deps//:absl",
    ],
)

cc_library(
    name = "leadership",
    srcs = ["leadership.cc"],
    hdrs = ["leadership.h"],
    deps = [
        "//base:files",
        "//comm/control:descriptor",
        "//comm/control:network",
        "//tools/cli/launcher:cluster_flags",
        "//trainers/record",
        "@deps//:absl",
    ],
)
