load("//tests:pytest.bzl", "pytest_test")

exports_files([
    "jobs.py",
    "start_pytest",
])

filegroup(
    name = "pytest_files",
    srcs = [
        "case_folders.py",
        "jobs.py",
        "sample.toml",
    ],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "program",
    testonly = True,
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    copts = ["-O0"],
    data = ["//tools:lockstep"],
    deps = [
        "//base:files",
        "//base:sha256",
        "//base:testing",
        "//base:text",
        "//experiments/run:run_record",
    ],
)

cc_test(
    name = "same_bits_test",
    size = "large",
    srcs = ["same_bits_test.cc"],
    deps = [
        ":program",
        "//base:files",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "resume_test",
    size = "large",
    srcs = ["resume_test.cc"],
    data = glob(["run_v1/**"]),
    deps = [
        ":program",
        "//base:files",
        "//base:testing",
        "//experiments/run:run_record",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "command_test",
    size = "large",
    srcs = ["command_test.cc"],
    data = [
        "//docs:settings.md",
        "//trainers/device:fake_driver/libcuda.so.1",
    ],
    deps = [
        ":program",
        "//base:files",
        "//base:testing",
        "//experiments/run:run_record",
        "//trainers/settings",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "own_data_test",
    size = "large",
    srcs = ["own_data_test.cc"],
    data = ["//data/testdata"],
    deps = [
        ":program",
        "//base:testing",
        "//data:test_files",
        "//experiments/run:run_record",
        "//models/io:safetensors",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@deps//:json",
    ],
)

filegroup(
    name = "run_v1",
    srcs = glob(["run_v1/**"]),
    visibility = ["//tests:__subpackages__"],
)

pytest_test(
    name = "results_test",
    data = [
        "//docs:results",
        "//tools:lockstep",
    ],
)

cc_binary(
    name = "libflipping.so",
    testonly = True,
    srcs = ["flipping_plugin.c"],
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//comm/abi",
        "//comm_plugins/example:embedded",
    ],
)

pytest_test(
    name = "verify_test",
    data = [
        ":libflipping.so",
        ":run_v1",
        "//tests/library:run_worker",
        "//tools:lockstep",
    ],
)

pytest_test(
    name = "pinned_test",
    data = ["//tools:lockstep"],
)
