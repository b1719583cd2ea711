package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "event_format",
    hdrs = ["event_format.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "event_reader",
    srcs = ["event_reader.cc"],
    hdrs = ["event_reader.h"],
    deps = [
        ":event_format",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_test(
    name = "event_reader_test",
    size = "small",
    srcs = ["event_reader_test.cc"],
    deps = [
        ":event_reader",
        ":event_writer",
        "//base:files",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "event_writer",
    srcs = ["event_writer.cc"],
    hdrs = ["event_writer.h"],
    deps = [
        ":event_format",
        "//base:files",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_test(
    name = "event_writer_test",
    size = "small",
    srcs = ["event_writer_test.cc"],
    deps = [
        ":event_writer",
        "//base:files",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_binary(
    name = "write_sample_events",
    testonly = True,
    srcs = ["write_sample_events.cc"],
    deps = [
        ":event_writer",
        "@deps//:absl",
    ],
)
