load("@gloo//:build.bzl", "WITH_GLOO")
load("//comm_plugins/conformance:conformance.bzl", "conformance_test")
load("//comm_plugins/kit:plugin.bzl", "comm_plugin", "only_if")

cc_library(
    name = "context",
    srcs = ["context.cc"],
    hdrs = ["context.h"],
    target_compatible_with = only_if(WITH_GLOO),
    deps = [
        "//comm/abi",
        "//comm_plugins/kit:status",
        "//comm_plugins/kit:store",
        "//comm_plugins/kit:waiting",
        "@gloo",
    ],
)

comm_plugin(
    name = "liblockstep_gloo.so",
    srcs = ["gloo_plugin.cc"],
    deps = [
        ":context",
        "//comm/abi",
        "//comm_plugins/kit:host_comm",
        "//comm_plugins/kit:plugin",
        "//comm_plugins/kit:reduce",
        "//comm_plugins/kit:status",
        "@gloo",
    ],
)

conformance_test(
    name = "conformance_test",
    plugin = ":liblockstep_gloo.so",
)
