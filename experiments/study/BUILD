package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "folder",
    srcs = ["folder.cc"],
    hdrs = ["folder.h"],
    deps = [
        ":plan",
        ":study",
        "//base:files",
        "//base:status",
        "//base:text",
        "//experiments/analysis:run",
        "//experiments/analysis:run_folder",
        "//experiments/config:config_file",
        "//experiments/run:run_record",
        "//trainers/settings",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "plan",
    srcs = ["plan.cc"],
    hdrs = ["plan.h"],
    deps = [
        ":study",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "study",
    srcs = ["study.cc"],
    hdrs = ["study.h"],
    deps = [
        ":program",
        "//base:status",
        "//base:text",
        "//experiments/config:config_file",
        "//trainers/settings",
        "//trainers/settings:config",
        "@deps//:absl",
        "@deps//:toml",
    ],
)

cc_test(
    name = "study_test",
    size = "small",
    srcs = ["study_test.cc"],
    data = ["//experiments:pinned"],
    deps = [
        ":plan",
        ":study",
        "//base:files",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
