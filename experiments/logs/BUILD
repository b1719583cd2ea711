package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

# Full optimization would add more to the first build than it saves on any log.
QUICK_TO_COMPILE = [
    "-Og",
    "-Wno-maybe-uninitialized",
]

cc_library(
    name = "clocks",
    srcs = ["clocks.cc"],
    hdrs = ["clocks.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":tallies",
        "@deps//:absl",
    ],
)

cc_library(
    name = "curves",
    srcs = ["curves.cc"],
    hdrs = ["curves.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":clocks",
        ":epochs",
        ":reshape",
        ":sheet",
        ":sources",
        ":tallies",
        "//base:text",
        "//experiments/analysis:run",
        "@deps//:absl",
    ],
)

cc_library(
    name = "epochs",
    srcs = ["epochs.cc"],
    hdrs = ["epochs.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":numbers",
        ":row_index",
        ":sheet",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "events",
    srcs = ["formats/events.cc"],
    hdrs = ["formats/events.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":vocabulary",
        "//base:status",
        "//base:text",
        "//trainers/record/tensorboard:event_reader",
        "@deps//:absl",
    ],
)

cc_library(
    name = "formats",
    srcs = [
        "formats/console.cc",
        "formats/json.cc",
        "formats/pattern.cc",
        "formats/statement.cc",
        "formats/statement.h",
        "formats/table.cc",
        "formats/tokens.cc",
        "formats/tokens.h",
        "formats/transcript.cc",
        "formats/transcript.h",
    ],
    hdrs = ["formats.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":sheet",
        ":vocabulary",
        "//base:text",
        "@deps//:absl",
        "@deps//:boost",
        "@deps//:json",
    ],
)

cc_library(
    name = "import",
    srcs = ["import.cc"],
    hdrs = ["import.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":curves",
        ":events",
        ":formats",
        ":reshape",
        ":vocabulary",
        "//base:encoding",
        "//experiments/analysis:run",
        "@deps//:absl",
    ],
)

cc_library(
    name = "numbers",
    srcs = ["numbers.cc"],
    hdrs = ["numbers.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":sheet",
        "@deps//:absl",
    ],
)

cc_library(
    name = "reshape",
    srcs = ["reshape.cc"],
    hdrs = ["reshape.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":sheet",
        "@deps//:absl",
    ],
)

cc_library(
    name = "row_index",
    srcs = ["row_index.cc"],
    hdrs = ["row_index.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":numbers",
        ":sheet",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sheet",
    srcs = ["sheet.cc"],
    hdrs = ["sheet.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":vocabulary",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sources",
    srcs = ["sources.cc"],
    hdrs = ["sources.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":row_index",
        ":sheet",
        "@deps//:absl",
    ],
)

cc_library(
    name = "tallies",
    srcs = [
        "settling.h",
        "tallies.cc",
    ],
    hdrs = ["tallies.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        ":numbers",
        ":row_index",
        ":sources",
        "@deps//:absl",
    ],
)

cc_library(
    name = "vocabulary",
    srcs = ["vocabulary.cc"],
    hdrs = ["vocabulary.h"],
    copts = QUICK_TO_COMPILE,
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":import",
        "//base:testing",
        "@deps//:absl",
    ],
)

cc_test(
    name = "import_test",
    size = "small",
    srcs = [
        "console_test.cc",
        "import_test.cc",
        "samples_test.cc",
    ],
    data = glob(["testdata/**"]),
    deps = [
        ":import",
        ":testing",
        "//base:files",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
