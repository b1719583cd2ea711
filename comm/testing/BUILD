package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

cc_library(
    name = "test_plugin",
    hdrs = ["test_plugin.h"],
    deps = ["//comm:plugin"],
)

cc_library(
    name = "ranks",
    hdrs = ["ranks.h"],
    deps = [
        ":test_plugin",
        "//comm:communicator",
        "//comm:job",
        "@deps//:absl",
    ],
)
