package(default_visibility = [
    "//experiments:__subpackages__",
    "//models:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

exports_files([
    "layers.h",
    "model.h",
    "registry.h",
])

cc_library(
    name = "model",
    hdrs = ["model.h"],
    deps = ["@torch"],
)

cc_library(
    name = "layers",
    srcs = ["layers.cc"],
    hdrs = ["layers.h"],
    deps = [
        ":model",
        "//models/kernels",
        "@torch",
    ],
)

cc_library(
    name = "torch_errors",
    srcs = ["torch_errors.cc"],
    hdrs = ["torch_errors.h"],
    deps = [
        "@deps//:absl",
        "@torch",
    ],
)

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
        ":model",
        ":safetensors",
        "//base:files",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "architectures",
    srcs = [
        "mlp.cc",
        "resnet.cc",
        "torchscript.cc",
    ],
    hdrs = ["architectures.h"],
    deps = [
        ":layers",
        ":model",
        ":torch_errors",
        "//base:files",
        "//base:status",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "make_model",
    srcs = ["make_model.cc"],
    hdrs = [
        "make_model.h",
        "registry.h",
    ],
    deps = [
        ":architectures",
        ":model",
        ":torch_errors",
        "//base:status",
        "//base:text",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "models_test",
    srcs = ["models_test.cc"],
    deps = [
        ":make_model",
        ":torch_errors",
        ":weights",
        "//base:files",
        "//base:sha256",
        "//base:testing",
        "@deps//:absl",
        "@deps//:gtest_main",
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
