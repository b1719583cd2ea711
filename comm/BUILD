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
        "//comm/control:change",
        "//comm/control:diagnosis",
        "//comm/control:grace",
        "//comm/control:launcher_door",
        "//comm/control:meeting_point",
        "//comm/control:network",
        "//comm/control:protocol",
        "//comm/control:rendezvous",
        "//comm/control:secret",
        "//comm/control:watchdog",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launch_environment",
    hdrs = ["launch_environment.h"],
    visibility = ["//visibility:public"],
    deps = ["//comm/launch:launch_environment"],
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
        "//comm/control:protocol",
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
        "//comm/control:secret_test.cc",
        "//comm/launch:launch_environment_test.cc",
    ],
    data = ["//comm_plugins/mpi:liblockstep_mpi.so"],
    deps = [
        ":communicator",
        ":job",
        ":plugin",
        "//base:files",
        "//base:testing",
        "//comm/abi",
        "//comm/control:diagnosis",
        "//comm/control:network",
        "//comm/control:protocol",
        "//comm/control:rendezvous",
        "//comm/control:secret",
        "//comm/control:signer",
        "//comm/control:traffic",
        "//comm/launch:launch_environment",
        "//comm/testing:ranks",
        "//comm/testing:test_plugin",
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
