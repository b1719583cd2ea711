package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    deps = [
        "//base:status",
        "//base:version",
        "//comm:plugin_choice",
        "//data:sampler",
        "//include:error",
        "//include:model",
        "//models:torch_errors",
        "//trainers:group",
        "//trainers:job_options",
        "//trainers/device:setup",
        "//trainers/engine",
        "//trainers/settings",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "optimizer_state",
    srcs = ["optimizer_state.cc"],
    hdrs = ["optimizer_state.h"],
    deps = [
        ":archive_outline",
        "//base:status",
        "//base:text",
        "//comm:job",
        "//include:model",
        "//models/io:weights",
        "//trainers/checkpoint:reader",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "kept_state",
    srcs = ["kept_state.cc"],
    hdrs = ["kept_state.h"],
    deps = [
        ":client",
        ":optimizer_state",
        "//base:status",
        "//base:text",
        "//include:model",
        "//models:torch_errors",
        "//models/io:weights",
        "//trainers/checkpoint:reader",
        "//trainers/checkpoint:state",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = [
        ":client",
        ":kept_state",
        ":program_folder",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//trainers/device:setup",
        "//trainers/engine:step_log",
        "//trainers/record",
        "//trainers/settings",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "program_folder",
    srcs = ["program_folder.cc"],
    hdrs = ["program_folder.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//trainers/session:origin",
        "//trainers/settings",
        "@deps//:absl",
    ],
)

cc_library(
    name = "replica_pass",
    srcs = ["replica_pass.cc"],
    hdrs = ["replica_pass.h"],
    deps = [
        ":turn_guards",
        "//base:status",
        "//trainers/engine",
        "//trainers/engine:pass",
        "//trainers/session:loop",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "evaluation",
    srcs = ["evaluation.cc"],
    hdrs = ["evaluation.h"],
    deps = [
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//models/io:weights",
        "//trainers/record",
        "//trainers/session:evaluation_batches",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "run_state",
    srcs = ["run_state.cc"],
    hdrs = ["run_state.h"],
    deps = [
        ":batch_rows",
        ":client",
        ":evaluation",
        ":gather",
        ":kept_state",
        ":program",
        ":program_folder",
        ":replica_pass",
        "//base:status",
        "//base:text",
        "//include:run",
        "//models/io:weights",
        "//trainers/device:setup",
        "//trainers/record:tryout",
        "//trainers/session",
        "//trainers/settings",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "run",
    srcs = ["run.cc"],
    deps = [
        ":evaluation",
        ":optimizer_state",
        ":run_state",
        ":shared_options",
        "//base:status",
        "//base:text",
        "//include:run",
        "@torch",
    ],
)

cc_library(
    name = "data_parallel",
    srcs = ["data_parallel.cc"],
    deps = [
        ":client",
        ":optimizer_state",
        ":shared_options",
        "//base:packing",
        "//base:status",
        "//include:data_parallel",
        "@torch",
    ],
)

cc_library(
    name = "shared_options",
    hdrs = ["shared_options.h"],
    deps = [
        ":client",
        "//base:text",
    ],
)

cc_library(
    name = "archive_outline",
    srcs = ["archive_outline.cc"],
    hdrs = ["archive_outline.h"],
    deps = [
        "//include:model",
        "@deps//:absl",
        "@deps//:json",
        "@torch",
    ],
)

cc_library(
    name = "turn_guards",
    srcs = ["turn_guards.cc"],
    hdrs = ["turn_guards.h"],
    deps = [
        "//base:status",
        "//include:model",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "gather",
    srcs = ["gather.cc"],
    hdrs = ["gather.h"],
    deps = [
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//trainers/engine",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "batch_rows",
    srcs = ["batch_rows.cc"],
    hdrs = ["batch_rows.h"],
    deps = [
        "//data:sampler",
        "//trainers/engine",
        "//trainers/optim:schedule",
        "@torch",
    ],
)

cc_test(
    name = "archive_outline_test",
    size = "small",
    srcs = ["archive_outline_test.cc"],
    deps = [
        ":archive_outline",
        "//base:testing",
        "@deps//:gtest_main",
        "@torch",
    ],
)
