package(default_visibility = ["//visibility:public"])

exports_files(["lockstep_comm.h"])

cc_library(
    name = "abi",
    hdrs = ["lockstep_comm.h"],
)

# For outside plugins' sources, which include "lockstep_comm.h".
cc_library(
    name = "as_installed",
    hdrs = ["lockstep_comm.h"],
    strip_include_prefix = ".",
)

# The header as released. Never edit it.
cc_library(
    name = "frozen_1_0",
    testonly = True,
    hdrs = ["frozen_1_0/lockstep_comm.h"],
    strip_include_prefix = "frozen_1_0",
)

[cc_test(
    name = name,
    size = "small",
    srcs = ["layout_test.c"],
    copts = [
        "-std=c99",
        "-pedantic",
    ],
    deps = [header],
) for name, header in {
    "layout_test": ":as_installed",
    "frozen_1_0_layout_test": ":frozen_1_0",
}.items()]
