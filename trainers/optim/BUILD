load("//models/kernels:copts.bzl", "KERNEL_COPTS")

package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "schedule",
    srcs = ["schedule.cc"],
    hdrs = ["schedule.h"],
    deps = [
        "//models/kernels:elementary",
        "//trainers/settings:config",
    ],
)

cc_library(
    name = "optimizer",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    deps = [
        ":update_rule",
        "//include:model",
        "//trainers/sync:flat_layout",
        "@torch",
    ],
)

cc_library(
    name = "update_rule",
    srcs = ["update_rule.cc"] + glob(["rules/*.cc"]),
    hdrs = ["update_rule.h"],
    copts = KERNEL_COPTS,
    deps = [
        "//base:vectorized",
        "//models/kernels:elementary",
        "//trainers/settings:choices",
        "//trainers/settings:config",
        "//trainers/sync:arithmetic",
        "@torch",
        "@torch//:openmp",  # keep
    ],
    alwayslink = True,  # keep: nothing refers to a rule but by its name.
)
