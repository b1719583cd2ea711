package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "config",
    hdrs = ["config.h"],
    textual_hdrs = ["table.inc"],
    deps = ["//include:defaults"],
)

cc_library(
    name = "settings",
    srcs = ["settings.cc"],
    hdrs = ["settings.h"],
    deps = [
        ":config",
        "//base:choice",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "choices",
    hdrs = ["choices.h"],
)
