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
        "//base:status",
        "//base:text",
        "//models/io:safetensors",
        "@deps//:absl",
    ],
)

cc_library(
    name = "trainer_state",
    srcs = ["trainer_state.cc"],
    hdrs = ["trainer_state.h"],
    deps = [
        ":checkpoint",
        "//base:status",
        "//comm:job",
        "//models/io:weights",
        "//trainers/tasks:trainer",
        "@deps//:absl",
        "@torch",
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
