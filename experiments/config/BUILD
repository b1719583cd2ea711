package(default_visibility = [
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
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
        ":limited_file",
        ":settings",
        "//base:files",
        "//base:status",
        "//base:text",
        "@deps//:absl",
        "@deps//:toml",
    ],
)

cc_library(
    name = "limited_file",
    srcs = ["limited_file.cc"],
    hdrs = ["limited_file.h"],
    deps = [
        "//base:files",
        "//base:status",
        "@deps//:absl",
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
