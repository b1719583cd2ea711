load("//tests:pytest.bzl", "pytest_test")

package(default_visibility = [
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "cluster_flags",
    srcs = ["cluster_flags.cc"],
    hdrs = ["cluster_flags.h"],
    implementation_deps = [
        "//comm/wire:host_name",
        "//trainers/device:gpus",
    ],
    deps = [
        "//base:status",
        "//comm/agent:cluster",
        "//comm/launch:launch_environment",
        "//tools/cli:command",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launch_id",
    srcs = ["launch_id.cc"],
    hdrs = ["launch_id.h"],
    deps = [
        "//comm/launch:ancestry",
        "//comm/launch:launch_environment",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "test_worker",
    testonly = True,
    srcs = ["test_worker.cc"],
    data = ["//comm_plugins"],
    deps = [
        ":cluster_flags",
        "//base:status",
        "//comm:job",
        "//comm/agent",
        "//comm/agent:signal_queue",
        "@deps//:absl",
    ],
)

cc_test(
    name = "launcher_test",
    size = "medium",
    srcs = ["launcher_test.cc"],
    data = [
        ":test_worker",
        "//trainers/device:fake_driver/libcuda.so.1",
    ],
    deps = [
        ":cluster_flags",
        ":launch_id",
        "//base:files",
        "//base:testing",
        "//comm/agent:mpi_session",
        "//comm/agent:pinning",
        "//comm/agent:process",
        "//comm/wire:network",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

pytest_test(
    name = "command_test",
    size = "medium",
    data = ["//tools:lockstep"],
)

cc_test(
    name = "leadership_test",
    size = "small",
    srcs = ["leadership_test.cc"],
    deps = [
        ":shared_folder",
        "//base:files",
        "//base:testing",
        "//comm/agent:leadership",
        "//trainers/record:run_folder",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "shared_folder",
    hdrs = ["shared_folder.h"],
    deps = [
        "//comm/agent:launch_plan",
        "//trainers/record:run_folder",
    ],
)
