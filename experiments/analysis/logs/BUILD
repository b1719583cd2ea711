package(default_visibility = [
    "//experiments:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "curves",
    srcs = ["curves.cc"],
    hdrs = ["curves.h"],
    deps = [
        ":numbers",
        ":row_index",
        ":sheet",
        "//base:text",
        "//experiments/analysis:run",
        "@deps//:absl",
    ],
)

cc_library(
    name = "formats",
    srcs = [
        "console_format.cc",
        "json_format.cc",
        "pattern_format.cc",
        "table_format.cc",
    ],
    hdrs = ["formats.h"],
    deps = [
        ":sheet",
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
    deps = [
        ":curves",
        ":formats",
        ":vocabulary",
        "//experiments/analysis:run",
        "@deps//:absl",
        "@deps//:boost",
    ],
)

cc_library(
    name = "numbers",
    srcs = ["numbers.cc"],
    hdrs = ["numbers.h"],
    deps = [
        ":sheet",
        "@deps//:absl",
    ],
)

cc_library(
    name = "row_index",
    srcs = ["row_index.cc"],
    hdrs = ["row_index.h"],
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
    deps = [
        ":vocabulary",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "vocabulary",
    srcs = ["vocabulary.cc"],
    hdrs = ["vocabulary.h"],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_test(
    name = "import_test",
    size = "small",
    srcs = ["import_test.cc"],
    deps = [
        ":import",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
