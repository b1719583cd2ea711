package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "record",
    srcs = ["record.cc"],
    hdrs = ["record.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//experiments/config",
        "//experiments/config:config_file",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "request",
    srcs = ["request.cc"],
    hdrs = ["request.h"],
    deps = [
        ":record",
        "//base:status",
        "//experiments/config",
        "//experiments/config:config_file",
        "//experiments/config:settings",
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
        "//comm/launch:launch_environment",
        "//experiments/config",
        "//experiments/config:settings",
        "//trainers/device:gpus",
        "@deps//:absl",
    ],
)

cc_library(
    name = "run_folder",
    srcs = ["run_folder.cc"],
    hdrs = ["run_folder.h"],
    deps = [
        ":record",
        "//base:files",
        "//base:status",
        "//base:text",
        "//experiments/config:config_file",
        "//trainers/checkpoint",
        "//trainers/record/tensorboard:event_writer",
        "@deps//:absl",
    ],
)

cc_library(
    name = "inputs",
    srcs = ["inputs.cc"],
    hdrs = ["inputs.h"],
    deps = [
        ":record",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//data:dataset",
        "//data:digest",
        "//data:load",
        "//data:transform",
        "//experiments/config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "earlier_run",
    srcs = ["earlier_run.cc"],
    hdrs = ["earlier_run.h"],
    deps = [
        ":inputs",
        ":record",
        ":request",
        ":run_folder",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "progress_display",
    srcs = ["progress_display.cc"],
    hdrs = ["progress_display.h"],
    deps = [
        ":record",
        "//trainers/checkpoint",
        "@deps//:absl",
    ],
)

cc_library(
    name = "recorder",
    hdrs = ["recorder.h"],
    deps = [
        ":progress_display",
        ":run_folder",
        "//trainers:loop",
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
        "//experiments/config",
        "//include:model",
        "//models:make_model",
        "//models:torch_errors",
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
        ":recorder",
        ":request",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//comm:plugin",
        "//experiments/config:config_file",
        "//experiments/config:settings",
        "//models:make_model",
        "//models:torch_errors",
        "//models/io:weights",
        "//trainers/checkpoint:trainer_state",
        "@deps//:absl",
    ],
)

cc_library(
    name = "diff",
    srcs = ["diff.cc"],
    hdrs = ["diff.h"],
    deps = [
        ":inputs",
        ":record",
        "//base:status",
        "//base:text",
        "//experiments/config:settings",
        "//models/io:weights",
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
