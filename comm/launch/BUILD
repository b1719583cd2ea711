package(default_visibility = [
    "//comm:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

exports_files(["launch_environment_test.cc"])

cc_library(
    name = "launch_environment",
    srcs = ["launch_environment.cc"],
    hdrs = ["launch_environment.h"],
    implementation_deps = ["//comm/wire:host_name"],
    visibility = ["//visibility:public"],
    deps = [
        ":ancestry",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "ancestry",
    srcs = ["ancestry.cc"],
    hdrs = ["ancestry.h"],
    deps = [
        "//base:files",
        "//base:status",
        "@deps//:absl",
    ],
)
