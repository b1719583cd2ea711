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
        ":diagnosis",
        ":grace",
        ":launch_environment",
        ":meeting_point",
        ":network",
        ":plugin",
        ":plugin_communicator",
        ":protocol",
        ":rendezvous",
        ":secret",
        ":watchdog",
        "//base:status",
        "//base:text",
        "//comm/abi",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launch_environment",
    srcs = ["launch_environment.cc"],
    hdrs = ["launch_environment.h"],
    implementation_deps = [":host_name"],
    visibility = ["//visibility:public"],
    deps = [
        ":ancestry",
        "//base:status",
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
    name = "admission",
    srcs = ["admission.cc"],
    hdrs = ["admission.h"],
    deps = [
        ":protocol",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "ancestry",
    srcs = ["ancestry.cc"],
    hdrs = ["ancestry.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:files",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "agent_store",
    srcs = ["agent_store.cc"],
    hdrs = ["agent_store.h"],
    deps = [
        ":network",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "connection",
    srcs = ["connection.cc"],
    hdrs = ["connection.h"],
    deps = [
        ":descriptor",
        ":signer",
    ],
)

cc_library(
    name = "descriptor",
    hdrs = ["descriptor.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools/launcher:__pkg__",
        "//tools/study:__pkg__",
    ],
)

cc_library(
    name = "diagnosis",
    srcs = ["diagnosis.cc"],
    hdrs = ["diagnosis.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":protocol",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "grace",
    hdrs = ["grace.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "host_name",
    hdrs = ["host_name.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools/launcher:__pkg__",
    ],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "hub",
    srcs = ["hub.cc"],
    hdrs = ["hub.h"],
    deps = [
        ":admission",
        ":connection",
        ":descriptor",
        ":diagnosis",
        ":network",
        ":protocol",
        ":timing",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "meeting_point",
    srcs = ["meeting_point.cc"],
    hdrs = ["meeting_point.h"],
    deps = [
        ":agent_store",
        ":descriptor",
        ":launch_environment",
        ":network",
        ":plugin",
        ":plugin_communicator",
        "//base:status",
        "//comm/abi",
        "@deps//:absl",
    ],
)

cc_library(
    name = "network",
    srcs = ["network.cc"],
    hdrs = ["network.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools/launcher:__pkg__",
        "//tools/study:__pkg__",
    ],
    deps = [
        ":descriptor",
        "//base:sha256",
        "//base:status",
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
        ":protocol",
        "//base:status",
        "//comm/abi",
        "@deps//:absl",
    ],
)

cc_library(
    name = "protocol",
    srcs = ["protocol.cc"],
    hdrs = ["protocol.h"],
    deps = [
        ":connection",
        "@deps//:absl",
    ],
)

cc_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":connection",
        ":hub",
        ":launch_environment",
        ":meeting_point",
        ":network",
        ":protocol",
        ":timing",
        "//base:status",
        "//base:version",
        "@deps//:absl",
    ],
)

cc_library(
    name = "secret",
    srcs = ["secret.cc"],
    hdrs = ["secret.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":launch_environment",
        ":network",
        "//base:files",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "signer",
    srcs = ["signer.cc"],
    hdrs = ["signer.h"],
    deps = [
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "timing",
    hdrs = ["timing.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
    ],
)

cc_library(
    name = "traffic",
    srcs = ["traffic.cc"],
    hdrs = ["traffic.h"],
    deps = [
        ":network",
    ],
)

cc_library(
    name = "watchdog",
    srcs = ["watchdog.cc"],
    hdrs = ["watchdog.h"],
    deps = [
        ":connection",
        ":diagnosis",
        ":network",
        ":plugin_communicator",
        ":protocol",
        ":timing",
        ":traffic",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_test(
    name = "comm_test",
    size = "small",
    srcs = [
        "communicator_test.cc",
        "job_test.cc",
        "launch_environment_test.cc",
        "plugin_test.cc",
        "secret_test.cc",
    ],
    data = ["//comm_plugins/mpi:liblockstep_mpi.so"],
    deps = [
        ":communicator",
        ":diagnosis",
        ":job",
        ":launch_environment",
        ":network",
        ":plugin",
        ":protocol",
        ":rendezvous",
        ":secret",
        ":signer",
        "//base:files",
        "//base:testing",
        "//comm/abi",
        "//comm/testing:ranks",
        "//comm/testing:test_plugin",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
