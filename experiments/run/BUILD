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
        ":run_record",
        "//base:status",
        "//experiments/config:config_file",
        "//trainers/settings",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "pinned_digests",
    srcs = ["pinned_digests.cc"],
    hdrs = ["pinned_digests.h"],
    deps = [
        ":request",
        "//base:files",
        "//base:status",
        "//base:text",
        "//experiments/config:config_file",
        "//trainers/record",
        "//trainers/settings",
        "@deps//:absl",
        "@deps//:json",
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
        ":run_record",
        "//base:files",
        "//base:status",
        "//base:text",
        "//data:dataset",
        "//data:digest",
        "//data:load",
        "//data:transform",
        "//models/io:weight_files",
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
        ":run_record",
        "//base:status",
        "//base:text",
        "//trainers/record:replay",
        "//trainers/record:run_folder",
        "//trainers/session:origin",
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
        "//models:portability",
        "//models:torch_errors",
        "//models/kernels:elementary",
        "//trainers/device:setup",
        "//trainers/engine:replica_buffers",
        "//trainers/optim:schedule",
        "//trainers/optim:update_rule",
        "//trainers/settings:config",
        "//trainers/tasks:evaluation",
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
        ":pinned_digests",
        ":placement",
        ":request",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:stop_signals",
        "//base:text",
        "//comm:job",
        "//comm:plugin",
        "//comm/agent:pinning",
        "//experiments/config:config_file",
        "//models:architectures",
        "//models:make_model",
        "//models:torch_errors",
        "//models/io:weights",
        "//trainers:group",
        "//trainers/checkpoint:state",
        "//trainers/record:recorder",
        "//trainers/record:replay",
        "//trainers/session",
        "//trainers/session:loop",
        "//trainers/settings",
        "//trainers/tasks:classification",
        "@deps//:absl",
    ],
)

cc_library(
    name = "diff",
    srcs = ["diff.cc"],
    hdrs = ["diff.h"],
    deps = [
        ":inputs",
        ":run_record",
        "//base:status",
        "//base:text",
        "//models/io:weights",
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
        "//comm/agent:pinning",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "run_record",
    srcs = ["run_record.cc"],
    hdrs = ["run_record.h"],
    deps = [
        "//base:status",
        "//experiments/config:config_file",
        "//trainers/record",
        "//trainers/settings",
        "@deps//:absl",
    ],
)
