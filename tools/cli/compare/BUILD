package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "compare_command",
    srcs = ["compare_command.cc"],
    hdrs = ["compare_command.h"],
    deps = [
        ":inputs",
        ":reporting",
        "//base:status",
        "//experiments/report:files",
        "//experiments/report:tables",
        "//experiments/report:text",
        "//tools/cli:command",
        "@deps//:absl",
    ],
)

cc_library(
    name = "inputs",
    srcs = ["inputs.cc"],
    hdrs = ["inputs.h"],
    deps = [
        "//base:status",
        "//experiments/analysis:run",
        "//experiments/analysis:run_folder",
        "//experiments/config:limited_file",
        "//experiments/logs:import",
        "//experiments/run:run_record",
        "//experiments/study:folder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "reporting",
    srcs = ["reporting.cc"],
    hdrs = ["reporting.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//experiments/analysis:comparison",
        "//experiments/analysis:run",
        "//experiments/analysis:summary",
        "//experiments/analysis:verdict",
        "//experiments/report:files",
        "//experiments/report:terminal",
        "//experiments/report:text",
        "//tools/cli:command",
        "@deps//:absl",
    ],
)

cc_test(
    name = "compare_test",
    size = "small",
    srcs = ["compare_test.cc"],
    deps = [
        ":compare_command",
        "//base:files",
        "//base:testing",
        "//experiments/config:config_file",
        "//experiments/run:run_record",
        "//trainers/record/tensorboard:event_writer",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
