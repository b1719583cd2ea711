package(default_visibility = [
    "//experiments:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "record",
    srcs = ["record.cc"],
    hdrs = ["record.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//experiments/config",
        "//experiments/config:config_file",
        "@deps//:absl",
        "@deps//:json",
    ],
)
