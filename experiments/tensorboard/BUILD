package(default_visibility = [
    "//experiments:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "event_writer",
    srcs = ["event_writer.cc"],
    hdrs = ["event_writer.h"],
    deps = [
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
