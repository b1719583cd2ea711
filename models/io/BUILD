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
        ":weight_files",
        "//base:status",
        "//include:model",
        "//models:sharded",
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

cc_library(
    name = "weight_files",
    srcs = ["weight_files.cc"],
    hdrs = ["weight_files.h"],
    deps = [
        ":safetensors",
        "//base:blob",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_test(
    name = "weight_files_test",
    size = "small",
    srcs = ["weight_files_test.cc"],
    deps = [
        ":weight_files",
        "//base:files",
        "//base:sha256",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)
