package(default_visibility = [
    "//experiments:__subpackages__",
    "//models:__subpackages__",
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
])

cc_library(
    name = "layers",
    srcs = ["layers.cc"],
    deps = [
        "//include:layers",
        "//include:model",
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
    name = "architectures",
    srcs = [
        "mlp.cc",
        "resnet.cc",
        "torchscript.cc",
    ],
    hdrs = ["architectures.h"],
    deps = [
        ":layers",
        ":torch_errors",
        "//base:files",
        "//base:status",
        "//include:model",
        "//models/kernels",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "portability",
    srcs = ["portability.cc"],
    hdrs = ["portability.h"],
    deps = [
        "//include:model",
        "//models/kernels",
        "@deps//:absl",
        "@torch",
    ],
)

cc_library(
    name = "make_model",
    srcs = ["make_model.cc"],
    hdrs = ["make_model.h"],
    deps = [
        ":architectures",
        ":torch_errors",
        "//base:status",
        "//base:text",
        "//include:model",
        "//include:registry",
        "@deps//:absl",
        "@torch",
    ],
)

cc_test(
    name = "models_test",
    srcs = ["models_test.cc"],
    deps = [
        ":make_model",
        ":portability",
        ":torch_errors",
        "//base:files",
        "//base:sha256",
        "//base:testing",
        "//models/io:weights",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_library(
    name = "sharded",
    hdrs = ["sharded.h"],
    deps = [
        "@torch",
    ],
)
