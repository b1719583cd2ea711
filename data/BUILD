package(default_visibility = ["//data:__subpackages__"])

USERS = [
    "//data:__subpackages__",
    "//examples:__subpackages__",
    "//experiments:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainers:__subpackages__",
]

cc_library(
    name = "batches",
    srcs = ["batches.cc"],
    hdrs = ["batches.h"],
    visibility = USERS,
    deps = [
        ":dataset",
        ":gather",
        ":image_source",
        ":read_ahead",
        ":transform",
        "@torch",
    ],
)

cc_library(
    name = "dataset",
    hdrs = ["dataset.h"],
    visibility = USERS,
)

cc_library(
    name = "load",
    srcs = ["load.cc"],
    hdrs = ["load.h"],
    visibility = USERS,
    deps = [
        ":dataset",
        ":digest",
        ":image_source",
        ":sampler",
        ":size_limit",
        "//base:files",
        "//base:status",
        "//base:text",
        "//data/formats:resize",
        "//data/sources:catalog",
        "//data/sources:image_folder",
        "//data/sources:numpy_data",
        "//data/sources:public_data",
        "//data/sources:sample",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
    visibility = USERS,
    deps = ["@deps//:absl"],
)

cc_library(
    name = "transform",
    srcs = ["transform.cc"],
    hdrs = ["transform.h"],
    visibility = USERS,
    deps = [
        ":dataset",
        ":image_source",
        "//base:status",
        "//data/formats:resize",
        "@deps//:absl",
    ],
)

cc_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    visibility = USERS,
    deps = [
        ":dataset",
        ":image_source",
        "//base:status",
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "gather",
    srcs = ["gather.cc"],
    hdrs = ["gather.h"],
    # For the vectorizer.
    copts = ["-O3"],
    deps = [
        ":dataset",
        ":transform",
        "//base:vectorized",
    ],
)

cc_library(
    name = "size_limit",
    srcs = ["size_limit.cc"],
    hdrs = ["size_limit.h"],
    visibility = USERS,
    deps = [
        "//base:cgroups",
        "//base:files",
        "@deps//:absl",
    ],
)

cc_library(
    name = "test_files",
    testonly = True,
    hdrs = ["test_files.h"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:files",
        "//base:testing",
        "//base:text",
    ],
)

cc_test(
    name = "readers_test",
    size = "small",
    srcs = [
        "own_data_test.cc",
        "public_data_test.cc",
    ],
    data = [
        "//data/sample",
        "//data/testdata",
    ],
    deps = [
        ":digest",
        ":image_source",
        ":load",
        ":size_limit",
        ":test_files",
        ":transform",
        "//base:sha256",
        "//base:testing",
        "//data/formats:cifar",
        "//data/formats:image",
        "//data/formats:resize",
        "//data/formats:unpack",
        "//data/sources:download",
        "//data/sources:folder",
        "//data/sources:image_folder",
        "//data/sources:numpy_data",
        "//data/sources:public_data",
        "//data/sources:test_server",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "batches_test",
    size = "small",
    srcs = ["batches_test.cc"],
    deps = [
        ":batches",
        ":image_source",
        ":sampler",
        "@deps//:gtest",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_test(
    name = "batches_gpu_test",
    size = "small",
    srcs = ["batches_test.cc"],
    env = {"LOCKSTEP_TEST_DEVICE": "cuda"},
    tags = ["gpu"],
    deps = [
        ":batches",
        ":image_source",
        ":sampler",
        "@deps//:gtest",
        "@deps//:gtest_main",
        "@torch",
    ],
)

cc_library(
    name = "image_source",
    srcs = ["image_source.cc"],
    hdrs = ["image_source.h"],
    deps = [
        ":dataset",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "read_ahead",
    srcs = ["read_ahead.cc"],
    hdrs = ["read_ahead.h"],
    deps = [
        ":dataset",
        ":image_source",
        ":transform",
        "//base:status",
        "//data/formats:resize",
        "@deps//:absl",
    ],
)
