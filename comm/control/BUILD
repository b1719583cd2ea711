package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

exports_files(["secret_test.cc"])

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
)

cc_library(
    name = "diagnosis",
    srcs = ["diagnosis.cc"],
    hdrs = ["diagnosis.h"],
    visibility = [
        "//comm:__subpackages__",
        "//tools:__subpackages__",
        "//trainers/library:__pkg__",
    ],
    deps = [
        ":protocol",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "forks",
    srcs = ["forks.cc"],
    hdrs = ["forks.h"],
    deps = [":descriptor"],
)

cc_library(
    name = "grace",
    hdrs = ["grace.h"],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "host_name",
    hdrs = ["host_name.h"],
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
        ":forks",
        ":lobby",
        ":network",
        ":peer",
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
        ":network",
        "//base:status",
        "//comm:plugin",
        "//comm:plugin_communicator",
        "//comm/abi",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "network",
    srcs = ["network.cc"],
    hdrs = ["network.h"],
    deps = [
        ":descriptor",
        "//base:sha256",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "protocol",
    srcs = ["protocol.cc"],
    hdrs = ["protocol.h"],
    deps = [
        ":change",
        ":connection",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    deps = [
        ":connection",
        ":dismissal",
        ":forks",
        ":hub",
        ":launcher_door",
        ":meeting_point",
        ":network",
        ":protocol",
        ":secret",
        ":timing",
        "//base:status",
        "//base:version",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "secret",
    srcs = ["secret.cc"],
    hdrs = ["secret.h"],
    deps = [
        ":network",
        ":signer",
        "//base:files",
        "//base:status",
        "//base:text",
        "//comm/launch:launch_environment",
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
        ":dismissal",
        ":launcher_door",
        ":network",
        ":protocol",
        ":timing",
        ":traffic",
        "//base:status",
        "//comm:plugin_communicator",
        "@deps//:absl",
    ],
)

cc_library(
    name = "change",
    hdrs = ["change.h"],
)

cc_library(
    name = "dismissal",
    hdrs = ["dismissal.h"],
    deps = [
        ":protocol",
        "//base:text",
    ],
)

cc_library(
    name = "launcher_door",
    srcs = ["launcher_door.cc"],
    hdrs = ["launcher_door.h"],
    deps = [
        ":connection",
        ":network",
        "//base:status",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "lobby",
    srcs = ["lobby.cc"],
    hdrs = ["lobby.h"],
    deps = [
        ":peer",
        ":timing",
        "//base:status",
    ],
)

cc_library(
    name = "peer",
    hdrs = ["peer.h"],
    deps = [
        ":connection",
        ":protocol",
    ],
)
