package(default_visibility = ["//comm_plugins:__subpackages__"])

exports_files(["exports.lds"])

constraint_setting(name = "library")

# No platform has this. It stands for @platforms//:incompatible, whose package would download rules_license.
constraint_value(
    name = "library_is_missing",
    constraint_setting = ":library",
)

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["//comm/abi"],
)

cc_library(
    name = "waiting",
    hdrs = ["waiting.h"],
)

cc_library(
    name = "plugin",
    srcs = ["table.cc"],
    hdrs = ["plugin.h"],
    deps = [
        ":status",
        ":waiting",
        "//comm/abi",
    ],
    alwayslink = True,
)

cc_library(
    name = "store",
    hdrs = ["store.h"],
    deps = [
        ":status",
        ":waiting",
        "//comm/abi",
    ],
)

cc_library(
    name = "reduce",
    srcs = ["reduce.cc"],
    hdrs = ["reduce.h"],
    copts = ["-fvect-cost-model=dynamic"],
    deps = ["//comm/abi"],
)

cc_library(
    name = "host_comm",
    srcs = ["host_comm.cc"],
    hdrs = ["host_comm.h"],
    deps = [
        ":plugin",
        ":reduce",
        ":status",
        ":waiting",
        "//comm/abi",
    ],
)

cc_test(
    name = "reduce_test",
    size = "small",
    srcs = ["reduce_test.cc"],
    deps = [
        ":reduce",
        "@deps//:gtest_main",
    ],
)
