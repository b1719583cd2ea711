package(default_visibility = ["//comm_plugins:__subpackages__"])

# Nothing here needs speed, and this compiles sooner.
COPTS = ["-O1"]

cc_library(
    name = "file_store",
    srcs = ["file_store.cc"],
    hdrs = ["file_store.h"],
    copts = COPTS,
    visibility = [
        "//comm_plugins:__subpackages__",
        "//tools/gpu/double:__pkg__",
    ],
    deps = [
        "//comm/abi",
        "//comm_plugins/kit:waiting",
    ],
)

cc_library(
    name = "rank",
    srcs = ["rank.cc"],
    hdrs = ["rank.h"],
    copts = COPTS,
    deps = [
        ":file_store",
        "//comm/abi",
    ],
)

cc_library(
    name = "checks",
    srcs = [
        "behaviour.cc",
        "failures.cc",
        "results.cc",
    ],
    hdrs = ["checks.h"],
    copts = COPTS,
    deps = [
        ":rank",
        "//comm/abi",
    ],
)

cc_library(
    name = "scenario",
    srcs = ["scenario.cc"],
    hdrs = ["scenario.h"],
    copts = COPTS,
    deps = [
        ":checks",
        ":file_store",
        ":rank",
        "//comm_plugins/kit:waiting",
    ],
)

# LibTorch is linked but never called: a plugin must work beside the symbols that it exports.
cc_library(
    name = "main",
    srcs = ["main.cc"],
    copts = COPTS,
    deps = [
        ":rank",
        ":scenario",
        "//comm/abi",
        "@torch",
    ],
)

cc_binary(
    name = "lockstep-conformance",
    visibility = ["//visibility:public"],
    deps = [":main"],
)

cc_binary(
    name = "libfaulty.so",
    testonly = True,
    srcs = ["faulty_plugin.c"],
    linkshared = True,
    deps = [
        "//comm/abi",
        "//comm_plugins/example:embedded",
    ],
)

sh_test(
    name = "suite_test",
    srcs = ["suite_test.sh"],
    args = [
        "$(rootpath :lockstep-conformance)",
        "$(rootpath :libfaulty.so)",
    ],
    data = [
        ":libfaulty.so",
        ":lockstep-conformance",
    ],
)
