package(default_visibility = ["//comm:__subpackages__"])

cc_library(
    name = "plugin",
    hdrs = ["plugin.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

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
    name = "launch_environment",
    hdrs = ["launch_environment.h"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "job",
    hdrs = ["job.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":communicator",
        ":launch_environment",
        ":plugin",
        "@deps//:absl",
    ],
)
