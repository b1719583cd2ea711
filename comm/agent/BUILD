package(default_visibility = [
    "//comm:__subpackages__",
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "supervisor",
    srcs = ["supervisor.cc"],
    hdrs = ["supervisor.h"],
    deps = [
        ":process",
        ":signal_queue",
        "//base:text",
        "//comm/control:awake_clock",
        "//comm/membership:timing",
        "//comm/membership:worker_group",
        "//comm/wire:network",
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
        ":cluster",
        ":pinning",
        ":process",
        ":signal_queue",
        "//base:files",
        "//base:status",
        "//comm:job",
        "//comm/launch:ancestry",
        "//comm/launch:launch_environment",
        "//comm/wire:descriptor",
        "//comm/wire:secret",
        "@deps//:absl",
    ],
)

cc_library(
    name = "pinning",
    srcs = ["pinning.cc"],
    hdrs = ["pinning.h"],
    deps = [
        "//base:cgroups",
        "//base:files",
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
        "//comm/launch:launch_environment",
        "//comm/wire:descriptor",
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

cc_library(
    name = "launch_plan",
    hdrs = ["launch_plan.h"],
    deps = [
        ":cluster",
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
        "//base:text",
        "//comm/control:agent_channel",
        "//comm/control:grace",
        "//comm/membership:worker_group",
        "//comm/rendezvous",
        "//comm/wire:secret",
        "@deps//:absl",
    ],
)

cc_library(
    name = "agent",
    srcs = ["agent.cc"],
    hdrs = ["agent.h"],
    deps = [
        ":attempt",
        ":launch_plan",
        ":leadership",
        ":quorum",
        ":supervisor",
        "//base:status",
        "//base:text",
        "//comm/membership:restart_policy",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_library(
    name = "quorum",
    srcs = ["quorum.cc"],
    hdrs = ["quorum.h"],
    deps = [
        "//base:status",
        "//comm:job",
        "@deps//:absl",
    ],
)

cc_library(
    name = "leadership",
    srcs = ["leadership.cc"],
    hdrs = ["leadership.h"],
    deps = [
        ":launch_plan",
        ":lease",
        "//base:sha256",
        "//base:text",
        "//comm/wire:descriptor",
        "//comm/wire:network",
        "@deps//:absl",
    ],
)

cc_library(
    name = "lease",
    srcs = ["lease.cc"],
    hdrs = ["lease.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//comm/wire:descriptor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "cluster",
    hdrs = ["cluster.h"],
    deps = [],
)
