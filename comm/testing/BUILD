package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

cc_library(
    name = "ranks",
    srcs = ["ranks.cc"],
    hdrs = ["ranks.h"],
    deps = [
        ":test_plugin",
        "//base:status",
        "//comm:communicator",
        "//comm:job",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "test_plugin",
    srcs = ["test_plugin.cc"],
    hdrs = ["test_plugin.h"],
    deps = [
        "//comm:communicator",
        "//comm:plugin",
        "//comm/abi",
        "@deps//:absl",
    ],
)
