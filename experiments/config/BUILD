package(default_visibility = [
    "//experiments:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "config",
    hdrs = ["config.h"],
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
    name = "config_file",
    srcs = ["config_file.cc"],
    hdrs = ["config_file.h"],
    deps = [
        ":config",
        ":settings",
        "//base:files",
        "//base:status",
        "//base:text",
        "@deps//:absl",
        "@deps//:toml",
    ],
)

cc_test(
    name = "config_test",
    size = "small",
    srcs = ["config_test.cc"],
    deps = [
        ":config_file",
        ":settings",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)
