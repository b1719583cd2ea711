package(default_visibility = [
    "//experiments:__subpackages__",
    "//models:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        "//base:sha256",
        "//base:status",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "weights",
    srcs = ["weights.cc"],
    hdrs = ["weights.h"],
    deps = [
        ":safetensors",
        "//base:files",
        "//base:status",
        "//include:model",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "safetensors_test",
    size = "small",
    srcs = ["safetensors_test.cc"],
    deps = [
        ":safetensors",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
