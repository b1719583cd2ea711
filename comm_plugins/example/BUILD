load("//comm_plugins/conformance:conformance.bzl", "conformance_test")
load("//comm_plugins/kit:plugin.bzl", "comm_plugin")

exports_files(["example_plugin.c"])

comm_plugin(
    name = "liblockstep_example.so",
    srcs = ["example_plugin.c"],
    copts = [
        "-std=c99",
        "-pedantic",
    ],
    deps = ["//comm/abi:as_installed"],
)

# A plugin built when the ABI was 1.0 must work with every later host.
comm_plugin(
    name = "liblockstep_example_1_0.so",
    testonly = True,
    srcs = ["example_plugin.c"],
    deps = ["//comm/abi:frozen_1_0"],
)

# With another entry point, for tests to build on.
cc_library(
    name = "embedded",
    testonly = True,
    srcs = ["example_plugin.c"],
    local_defines = ["lockstep_comm_plugin=lockstep_example_plugin"],
    visibility = [
        "//comm_plugins:__subpackages__",
        "//tests:__pkg__",
        "//tools/gpu/double:__pkg__",
    ],
    deps = ["//comm/abi:as_installed"],
)

conformance_test(
    name = "conformance_test",
    args = ["--max-ranks=2"],
    plugin = ":liblockstep_example.so",
)

conformance_test(
    name = "frozen_1_0_test",
    args = ["--max-ranks=1"],
    plugin = ":liblockstep_example_1_0.so",
)
