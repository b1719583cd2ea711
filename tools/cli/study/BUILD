load("//tests:pytest.bzl", "pytest_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "peers",
    srcs = ["peers.cc"],
    hdrs = ["peers.h"],
    deps = [
        "//base:status",
        "//comm:job",
        "//comm/wire:network",
        "//tools/cli/launcher:cluster_flags",
        "@deps//:absl",
    ],
)

cc_library(
    name = "runner",
    srcs = ["runner.cc"],
    hdrs = ["runner.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//comm/agent:process",
        "//comm/agent:signal_queue",
        "//experiments/config:config_file",
        "//experiments/report:text",
        "//experiments/run:run_record",
        "//experiments/study:folder",
        "//experiments/study:plan",
        "@deps//:absl",
    ],
)

cc_library(
    name = "study_command",
    srcs = ["study_command.cc"],
    hdrs = ["study_command.h"],
    deps = [
        ":peers",
        ":runner",
        "//base:files",
        "//base:status",
        "//base:text",
        "//comm:plugin",
        "//comm/wire:descriptor",
        "//experiments/study:folder",
        "//tools/cli:command",
        "//tools/cli:machine",
        "//tools/cli:setting_flags",
        "//tools/cli/compare:reporting",
        "//trainers/settings",
        "@deps//:absl",
    ],
)

pytest_test(
    name = "study_test",
    data = ["//tools:lockstep"],
)

pytest_test(
    name = "program_study_test",
    data = ["//tools:lockstep"],
)
