package(default_visibility = ["//tools:__subpackages__"])

exports_files([
    "bazel",
    "cli.h",
])

cc_library(
    name = "command",
    hdrs = ["command.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "setting_flags",
    srcs = ["setting_flags.cc"],
    hdrs = ["setting_flags.h"],
    deps = [
        ":command",
        "//comm:job",
        "//experiments/config",
        "//experiments/config:settings",
    ],
)

cc_library(
    name = "machine",
    hdrs = ["machine.h"],
    deps = [
        "//comm:plugin",
        "//experiments/config",
        "//experiments/run:placement",
        "//tools/launcher:pinning",
        "//trainers/device:setup",
    ],
)

cc_library(
    name = "command_line",
    srcs = ["command_line.cc"],
    hdrs = ["command_line.h"],
    copts = ["-O0"],
    deps = [
        ":command",
        "//base:status",
        "//base:text",
        "//base:version",
        "@deps//:absl",
        "@deps//:cli11",
    ],
)

cc_library(
    name = "commands",
    srcs = [
        "diff_command.cc",
        "doctor_command.cc",
        "eval_command.cc",
        "fetch_command.cc",
        "launch_command.cc",
        "train_command.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":command",
        ":machine",
        ":setting_flags",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//base:version",
        "//comm:diagnosis",
        "//comm:grace",
        "//comm:job",
        "//comm:plugin",
        "//data:load",
        "//experiments/config:config_file",
        "//experiments/config:settings",
        "//experiments/run:assembly",
        "//experiments/run:diff",
        "//experiments/run:inputs",
        "//experiments/run:request",
        "//experiments/run:run_folder",
        "//experiments/run:worker",
        "//models:torch_errors",
        "//models:weights",
        "//tools/launcher",
        "//tools/launcher:cluster_flags",
        "//tools/launcher:launch_id",
        "//tools/launcher:mpi_session",
        "//tools/launcher:signal_queue",
        "//trainers/sync:collectives",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "cli",
    srcs = ["cli.cc"],
    hdrs = ["cli.h"],
    deps = [
        ":command_line",
        ":commands",
        "//tools/bench:bench_command",
        "//tools/compare:compare_command",
        "//tools/study:study_command",
    ],
)

cc_binary(
    name = "lockstep",
    srcs = ["main.cc"],
    data = ["//comm_plugins"],
    visibility = ["//visibility:public"],
    deps = [":cli"],
)

# Named for `bazel run`; a binary of this name would clash with the folder.
alias(
    name = "install",
    actual = "//tools/install:from_build",
)

alias(
    name = "package",
    actual = "//tools/install:package",
)
