package(default_visibility = [
    "//experiments:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "loop",
    srcs = ["loop.cc"],
    hdrs = ["loop.h"],
    deps = [
        ":checkpoint_saver",
        "//base:sha256",
        "//base:status",
        "//base:stop_signals",
        "//models/io:weights",
        "//trainers:group",
        "//trainers/checkpoint:state",
        "//trainers/engine",
        "//trainers/engine:pass",
        "//trainers/engine:step_log",
        "//trainers/optim:schedule",
        "//trainers/record:journal",
        "//trainers/safeguards:audit",
        "//trainers/safeguards:recovery",
        "//trainers/safeguards:roll_call",
        "//trainers/safeguards:self_test",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "evaluation_batches",
    srcs = ["evaluation_batches.cc"],
    hdrs = ["evaluation_batches.h"],
    deps = [
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//trainers/optim:schedule",
        "@deps//:absl",
    ],
)

cc_library(
    name = "resume_proof",
    srcs = ["resume_proof.cc"],
    hdrs = ["resume_proof.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//trainers/record:recorder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "origin",
    srcs = ["origin.cc"],
    hdrs = ["origin.h"],
    deps = [
        ":resume_proof",
        "//base:status",
        "//trainers/record:recorder",
        "//trainers/record:replay",
        "//trainers/record:run_folder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "session",
    srcs = ["session.cc"],
    hdrs = ["session.h"],
    deps = [
        ":loop",
        ":origin",
        "//base:status",
        "//base:stop_signals",
        "//trainers/checkpoint:state",
        "//trainers/record:recorder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "checkpoint_saver",
    srcs = ["checkpoint_saver.cc"],
    hdrs = ["checkpoint_saver.h"],
    deps = [
        "//base:files",
        "//base:packing",
        "//base:status",
        "//comm:job",
        "//data:size_limit",
        "//models/io:weights",
        "//trainers/record:journal",
        "//trainers/record:recorder",
        "//trainers/sync:scratch",
        "@deps//:absl",
    ],
)
