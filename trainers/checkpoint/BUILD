package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "checkpoint",
    srcs = ["checkpoint.cc"],
    hdrs = ["checkpoint.h"],
    deps = [
        "//base:blob",
        "//base:status",
        "//base:text",
        "//models/io:safetensors",
        "@deps//:absl",
    ],
)

cc_test(
    name = "checkpoint_test",
    size = "small",
    srcs = ["checkpoint_test.cc"],
    deps = [
        ":checkpoint",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "state",
    srcs = ["state.cc"],
    hdrs = ["state.h"],
    deps = [
        ":checkpoint",
        ":reader",
        "//base:status",
        "//comm:job",
        "//models/io:weights",
        "//trainers/engine",
        "//trainers/sync:checksum",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "reader",
    srcs = ["reader.cc"],
    hdrs = ["reader.h"],
    deps = [
        ":checkpoint",
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//include:model",
        "//models/io:weights",
        "@deps//:absl",
        "@torch",
    ],
)
