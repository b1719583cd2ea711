package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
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
        "//trainers:job_options",
        "//trainers/settings",
        "//trainers/settings:config",
    ],
)

cc_library(
    name = "machine",
    hdrs = ["machine.h"],
    deps = [
        "//comm:plugin",
        "//comm/agent:pinning",
        "//experiments/run:placement",
        "//trainers/device:setup",
        "//trainers/settings:config",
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
        "check_command.cc",
        "diff_command.cc",
        "doctor_command.cc",
        "eval_command.cc",
        "fetch_command.cc",
        "join_command.cc",
        "launch_command.cc",
        "train_command.cc",
        "verify_command.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":child_command",
        ":command",
        ":machine",
        ":setting_flags",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//base:version",
        "//comm:job",
        "//comm:plugin",
        "//comm:plugin_choice",
        "//comm/agent",
        "//comm/agent:mpi_session",
        "//comm/agent:process",
        "//comm/control:grace",
        "//comm/membership:diagnosis",
        "//data:load",
        "//experiments/config:config_file",
        "//experiments/run:assembly",
        "//experiments/run:diff",
        "//experiments/run:inputs",
        "//experiments/run:request",
        "//experiments/run:run_record",
        "//experiments/run:worker",
        "//models:torch_errors",
        "//models/io:weights",
        "//tools/cli/launcher:cluster_flags",
        "//tools/cli/launcher:launch_id",
        "//tools/cli/launcher:shared_folder",
        "//trainers/record:replay",
        "//trainers/record:run_folder",
        "//trainers/record:tryout",
        "//trainers/settings",
        "//trainers/sync:collectives",
        "//trainers/tasks:evaluation",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "cli",
    srcs = ["cli.cc"],
    deps = [
        ":command_line",
        ":commands",
        "//base:openmp_marker",
        "//include:cli",
        "//tools/cli/bench:bench_command",
        "//tools/cli/compare:compare_command",
        "//tools/cli/study:study_command",
    ],
)

cc_library(
    name = "child_command",
    srcs = ["child_command.cc"],
    hdrs = ["child_command.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//comm/agent:process",
        "//comm/agent:signal_queue",
        "@deps//:absl",
    ],
)
