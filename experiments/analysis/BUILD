package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "caveats",
    srcs = ["caveats.cc"],
    hdrs = ["caveats.h"],
    deps = [
        ":fairness",
        ":run",
        ":seeds",
        "@deps//:absl",
    ],
)

cc_library(
    name = "comparison",
    srcs = ["comparison.cc"],
    hdrs = ["comparison.h"],
    deps = [
        ":caveats",
        ":fairness",
        ":figures",
        ":run",
        ":seeds",
        ":summary",
        ":verdict",
        "@deps//:absl",
    ],
)

cc_library(
    name = "figures",
    srcs = ["figures.cc"],
    hdrs = ["figures.h"],
    deps = [
        ":run",
        ":statistics",
        ":summary",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "fairness",
    srcs = ["fairness.cc"],
    hdrs = ["fairness.h"],
    deps = [
        ":run",
        "@deps//:absl",
    ],
)

cc_library(
    name = "number_text",
    srcs = ["number_text.cc"],
    hdrs = ["number_text.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "run",
    hdrs = ["run.h"],
)

cc_library(
    name = "run_folder",
    srcs = ["run_folder.cc"],
    hdrs = ["run_folder.h"],
    deps = [
        ":run",
        "//base:status",
        "//base:text",
        "//experiments/run:run_record",
    ],
)

cc_library(
    name = "seeds",
    srcs = ["seeds.cc"],
    hdrs = ["seeds.h"],
    deps = [
        ":run",
        ":statistics",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "statistics",
    srcs = ["statistics.cc"],
    hdrs = ["statistics.h"],
    deps = ["@deps//:boost"],
)

cc_library(
    name = "summary",
    srcs = ["summary.cc"],
    hdrs = ["summary.h"],
    deps = [
        ":run",
        ":statistics",
    ],
)

cc_library(
    name = "verdict",
    srcs = ["verdict.cc"],
    hdrs = ["verdict.h"],
    deps = [
        ":figures",
        ":number_text",
        ":run",
        ":seeds",
        ":statistics",
        ":summary",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_test(
    name = "analysis_test",
    size = "small",
    srcs = ["analysis_test.cc"],
    deps = [
        ":comparison",
        ":number_text",
        ":statistics",
        "@deps//:gtest_main",
    ],
)
