package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "connection",
    srcs = ["connection.cc"],
    hdrs = ["connection.h"],
    deps = [
        ":descriptor",
        ":message",
        ":signer",
    ],
)

cc_library(
    name = "descriptor",
    hdrs = ["descriptor.h"],
)

cc_library(
    name = "forks",
    srcs = ["forks.cc"],
    hdrs = ["forks.h"],
    deps = [":descriptor"],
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
    name = "traffic",
    srcs = ["traffic.cc"],
    hdrs = ["traffic.h"],
    deps = [
        ":network",
    ],
)

exports_files(["secret_test.cc"])

cc_library(
    name = "message",
    srcs = ["message.cc"],
    hdrs = ["message.h"],
    deps = ["//base:packing"],
)
