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
        "//comm/control:host_name",
        "//trainers/device:gpus",
    ],
    deps = [
        "//base:status",
        "//comm/launch:launch_environment",
        "//tools/cli:command",
        "@deps//:absl",
    ],
)

cc_library(
    name = "supervisor",
    srcs = ["supervisor.cc"],
    hdrs = ["supervisor.h"],
    deps = [
        ":process",
        ":signal_queue",
        "//base:text",
        "//comm/control:network",
        "//comm/control:timing",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launch_id",
    srcs = ["launch_id.cc"],
    hdrs = ["launch_id.h"],
    deps = [
        "//comm/control:network",
        "//comm/launch:ancestry",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

# It is loaded into mpirun, which has no sanitizer's runtime.
cc_binary(
    name = "bind_to_loopback.so",
    srcs = ["bind_to_loopback.c"],
    copts = ["-fno-sanitize=all"],
    linkopts = ["-s"],
    linkshared = True,
)

# The command carries that library as bytes, so that no installation can lack it.
genrule(
    name = "bind_to_loopback_bytes",
    srcs = [":bind_to_loopback.so"],
    outs = ["bind_to_loopback.inc"],
    cmd = "od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@",
)

cc_library(
    name = "mpi_session",
    srcs = [
        "bind_to_loopback.inc",
        "mpi_session.cc",
    ],
    hdrs = ["mpi_session.h"],
    deps = [
        ":cluster_flags",
        ":pinning",
        ":process",
        ":signal_queue",
        "//base:files",
        "//base:status",
        "//comm:job",
        "//comm/control:descriptor",
        "//comm/control:secret",
        "//comm/launch:ancestry",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "pinning",
    srcs = ["pinning.cc"],
    hdrs = ["pinning.h"],
    deps = [
        "//base:text",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = ["process.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//comm/control:descriptor",
        "//comm/launch:launch_environment",
        "@deps//:absl",
    ],
)

cc_library(
    name = "signal_queue",
    srcs = ["signal_queue.cc"],
    hdrs = ["signal_queue.h"],
    deps = [
        ":process",
        "//base:stop_signals",
    ],
)

cc_binary(
    name = "test_worker",
    testonly = True,
    srcs = ["test_worker.cc"],
    data = ["//comm_plugins"],
    deps = [
        ":cluster_flags",
        ":launcher",
        ":signal_queue",
        "//base:status",
        "//comm:job",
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
        ":mpi_session",
        ":pinning",
        ":process",
        "//base:files",
        "//base:testing",
        "//comm/control:network",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

sh_test(
    name = "command_test",
    size = "medium",
    srcs = ["command_test.sh"],
    args = ["$(rootpath //tools:lockstep)"],
    data = ["//tools:lockstep"],
)

cc_library(
    name = "launcher",
    srcs = ["launcher.cc"],
    hdrs = ["launcher.h"],
    deps = [
        ":attempt",
        ":launch_plan",
        ":supervisor",
        "//base:status",
        "//base:text",
        "//tools/cli/launcher/elastic:launcher",
        "@deps//:absl",
    ],
)

cc_library(
    name = "launch_plan",
    hdrs = ["launch_plan.h"],
    deps = [
        ":cluster_flags",
        "//comm:job",
        "//comm/launch:launch_environment",
    ],
)

cc_library(
    name = "attempt",
    srcs = ["attempt.cc"],
    hdrs = ["attempt.h"],
    deps = [
        ":launch_plan",
        ":mpi_session",
        ":signal_queue",
        ":supervisor",
        "//base:files",
        "//base:status",
        "//comm/control:grace",
        "//comm/control:launcher_door",
        "//comm/control:rendezvous",
        "//comm/control:secret",
        "@deps//:absl",
    ],
)
