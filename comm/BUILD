package(default_visibility = ["//comm:__subpackages__"])

cc_library(
    name = "communicator",
    hdrs = ["communicator.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":plugin",
        "@deps//:absl",
    ],
)

cc_library(
    name = "job",
    srcs = ["job.cc"],
    hdrs = ["job.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":communicator",
        ":plugin",
        ":plugin_communicator",
        "//base:status",
        "//base:text",
        "//comm/abi",
        "//comm/control:agent_channel",
        "//comm/control:grace",
        "//comm/control:watchdog",
        "//comm/launch:launch_environment",
        "//comm/membership:change",
        "//comm/membership:diagnosis",
        "//comm/membership:protocol",
        "//comm/rendezvous",
        "//comm/rendezvous:meeting_point",
        "//comm/wire:network",
        "//comm/wire:secret",
        "@deps//:absl",
    ],
)

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    hdrs = ["plugin.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//comm/abi",
        "@deps//:absl",
    ],
)

cc_library(
    name = "plugin_communicator",
    srcs = ["plugin_communicator.cc"],
    hdrs = ["plugin_communicator.h"],
    deps = [
        ":communicator",
        ":plugin",
        "//base:status",
        "//comm/abi",
        "//comm/membership:protocol",
        "@deps//:absl",
    ],
)

cc_test(
    name = "comm_test",
    size = "small",
    srcs = [
        "communicator_test.cc",
        "job_test.cc",
        "plugin_test.cc",
        "//comm/launch:launch_environment_test.cc",
        "//comm/wire:secret_test.cc",
    ],
    data = ["//comm_plugins/mpi:liblockstep_mpi.so"],
    deps = [
        ":communicator",
        ":job",
        ":plugin",
        "//base:files",
        "//base:testing",
        "//comm/abi",
        "//comm/launch:launch_environment",
        "//comm/membership:diagnosis",
        "//comm/membership:protocol",
        "//comm/rendezvous",
        "//comm/testing:ranks",
        "//comm/testing:test_plugin",
        "//comm/wire:network",
        "//comm/wire:secret",
        "//comm/wire:signer",
        "//comm/wire:traffic",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "plugin_choice",
    srcs = ["plugin_choice.cc"],
    hdrs = ["plugin_choice.h"],
    visibility = [
        "//experiments:__subpackages__",
        "//tools:__subpackages__",
        "//trainers:__subpackages__",
    ],
    deps = [
        ":plugin",
        "//base:status",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)
