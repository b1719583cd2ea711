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
        ":lease",
        "//base:sha256",
        "//base:text",
        "//comm/control:descriptor",
        "//comm/control:network",
        "//tools/cli/launcher:launch_plan",
        "//trainers/record",
        "//trainers/record:run_folder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "lease",
    srcs = ["lease.cc"],
    hdrs = ["lease.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//comm/control:descriptor",
        "@deps//:absl",
    ],
)

cc_test(
    name = "leadership_test",
    size = "small",
    srcs = ["leadership_test.cc"],
    deps = [
        ":leadership",
        "//base:files",
        "//base:testing",
        "//trainers/record:run_folder",
        "@deps//:gtest_main",
    ],
)
