package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "request",
    srcs = ["request.cc"],
    hdrs = ["request.h"],
    deps = [
        "//base:status",
        "//experiments/config:config_file",
        "//trainers/record",
        "//trainers/settings",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "placement",
    srcs = ["placement.cc"],
    hdrs = ["placement.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//comm:plugin_choice",
        "//comm/launch:launch_environment",
        "//trainers/device:gpus",
        "//trainers/settings",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "inputs",
    srcs = ["inputs.cc"],
    hdrs = ["inputs.h"],
    deps = [
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//data:dataset",
        "//data:digest",
        "//data:load",
        "//data:transform",
        "//trainers/record",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "earlier_run",
    srcs = ["earlier_run.cc"],
    hdrs = ["earlier_run.h"],
    deps = [
        ":inputs",
        ":request",
        "//base:status",
        "//base:text",
        "//trainers/record",
        "//trainers/record:run_folder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "assembly",
    srcs = ["assembly.cc"],
    hdrs = ["assembly.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//base:version",
        "//data:dataset",
        "//data:size_limit",
        "//include:model",
        "//models:make_model",
        "//models:torch_errors",
        "//trainers/settings:config",
        "//trainers/tasks:trainer",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "worker",
    srcs = ["worker.cc"],
    hdrs = ["worker.h"],
    deps = [
        ":assembly",
        ":earlier_run",
        ":inputs",
        ":placement",
        ":request",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//comm:plugin",
        "//experiments/config:config_file",
        "//models:make_model",
        "//models:torch_errors",
        "//models/io:weights",
        "//trainers/checkpoint:trainer_state",
        "//trainers/record:recorder",
        "//trainers/settings",
        "@deps//:absl",
    ],
)

cc_library(
    name = "diff",
    srcs = ["diff.cc"],
    hdrs = ["diff.h"],
    deps = [
        ":inputs",
        "//base:status",
        "//base:text",
        "//models/io:weights",
        "//trainers/record",
        "//trainers/settings",
        "@deps//:absl",
    ],
)

cc_test(
    name = "placement_test",
    srcs = ["placement_test.cc"],
    deps = [
        ":placement",
        ":request",
        "//base:files",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)
