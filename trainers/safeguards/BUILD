package(default_visibility = ["//trainers:__subpackages__"])

cc_library(
    name = "audit",
    srcs = ["audit.cc"],
    hdrs = ["audit.h"],
    deps = [
        ":step_check",
        "//base:packing",
        "//base:status",
        "//trainers:group",
        "//trainers/engine",
        "//trainers/record:journal",
        "//trainers/sync:checksum",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "recovery",
    srcs = ["recovery.cc"],
    hdrs = ["recovery.h"],
    deps = [
        "//base:status",
        "//base:stop_signals",
        "//base:text",
        "//trainers:group",
        "//trainers/engine",
        "//trainers/engine:step_log",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "roll_call",
    srcs = ["roll_call.cc"],
    hdrs = ["roll_call.h"],
    deps = [
        ":recovery",
        "//base:status",
        "//base:stop_signals",
        "//base:text",
        "//comm:job",
        "@deps//:absl",
    ],
)

cc_library(
    name = "step_check",
    hdrs = ["step_check.h"],
    deps = [
        "//trainers/engine",
        "@deps//:absl",
    ],
)

cc_library(
    name = "self_test",
    srcs = ["self_test.cc"],
    hdrs = ["self_test.h"],
    deps = [
        ":step_check",
        "//base:packing",
        "//base:status",
        "//comm:job",
        "@torch",
    ],
)
