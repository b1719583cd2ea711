package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "record",
    srcs = ["record.cc"],
    hdrs = ["record.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//trainers/settings",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "checkpoint_files",
    srcs = ["checkpoint_files.cc"],
    hdrs = ["checkpoint_files.h"],
    deps = [
        ":record",
        "//base:files",
        "//base:status",
        "//trainers/checkpoint",
        "@deps//:absl",
    ],
)

cc_library(
    name = "run_folder",
    srcs = ["run_folder.cc"],
    hdrs = ["run_folder.h"],
    deps = [
        ":checkpoint_files",
        ":record",
        "//base:files",
        "//base:status",
        "//base:text",
        "//trainers/checkpoint",
        "//trainers/record/tensorboard:event_writer",
        "//trainers/settings",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "progress_display",
    srcs = ["progress_display.cc"],
    hdrs = ["progress_display.h"],
    deps = [
        ":record",
        "//trainers/checkpoint",
        "//trainers/settings:config",
        "@deps//:absl",
    ],
)

cc_library(
    name = "recorder",
    srcs = ["recorder.cc"],
    hdrs = ["recorder.h"],
    deps = [
        ":journal",
        ":progress_display",
        ":run_folder",
        "//base:files",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "journal",
    hdrs = ["journal.h"],
    deps = [
        ":checkpoint_files",
        ":record",
        "//models/io:weight_files",
        "@deps//:absl",
    ],
)

cc_library(
    name = "replay",
    srcs = ["replay.cc"],
    hdrs = ["replay.h"],
    deps = [
        ":journal",
        ":progress_display",
        ":run_folder",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "tryout",
    srcs = ["tryout.cc"],
    hdrs = ["tryout.h"],
    deps = [
        "//base:files",
        "@deps//:absl",
    ],
)
