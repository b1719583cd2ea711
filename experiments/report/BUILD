load(":embed_text.bzl", "embed_text")

package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "charts",
    srcs = ["charts.cc"],
    hdrs = ["charts.h"],
    deps = [
        ":tables",
        "//experiments/analysis:comparison",
        "//experiments/analysis:number_text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "csv",
    srcs = ["csv.cc"],
    hdrs = ["csv.h"],
    deps = [
        ":text",
        "//base:text",
        "//experiments/analysis:comparison",
    ],
)

cc_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    deps = [
        ":charts",
        ":csv",
        ":html",
        ":json",
        ":svg",
        "//base:files",
        "//base:status",
        "//experiments/analysis:comparison",
        "@deps//:absl",
    ],
)

cc_library(
    name = "html",
    srcs = ["html.cc"],
    hdrs = ["html.h"],
    deps = [
        ":assets",
        ":charts",
        ":svg",
        ":tables",
        ":text",
        "//base:text",
        "//base:version",
        "//experiments/analysis:comparison",
        "@deps//:absl",
    ],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "//base:version",
        "//experiments/analysis:comparison",
        "@deps//:json",
    ],
)

cc_library(
    name = "scale",
    srcs = ["scale.cc"],
    hdrs = ["scale.h"],
    deps = [":charts"],
)

cc_library(
    name = "svg",
    srcs = ["svg.cc"],
    hdrs = ["svg.h"],
    deps = [
        ":assets",
        ":charts",
        ":scale",
        ":text",
        "//experiments/analysis:number_text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "tables",
    srcs = ["tables.cc"],
    hdrs = ["tables.h"],
    deps = [
        "//experiments/analysis:comparison",
        "//experiments/analysis:number_text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "terminal",
    srcs = ["terminal.cc"],
    hdrs = ["terminal.h"],
    deps = [
        ":charts",
        ":scale",
        ":tables",
        ":text",
        "//experiments/analysis:comparison",
        "//experiments/analysis:number_text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        "@deps//:absl",
        "@deps//:boost",
    ],
)

embed_text(
    name = "assets",
    constants = {
        "chart.css": "kChartCss",
        "hover.js": "kHoverJs",
        "page.css": "kPageCss",
    },
    namespace = "lockstep::report",
)
