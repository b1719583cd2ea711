package(default_visibility = ["//data:__subpackages__"])

USERS = [
    "//data:__subpackages__",
    "//examples:__subpackages__",
    "//experiments:__subpackages__",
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
        ":catalog",
        ":dataset",
        ":digest",
        ":image_folder",
        ":numpy_data",
        ":public_data",
        ":resize",
        ":sample",
        ":sampler",
        ":size_limit",
        "//base:files",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
    visibility = USERS,
)

cc_library(
    name = "transform",
    srcs = ["transform.cc"],
    hdrs = ["transform.h"],
    visibility = USERS,
    deps = [":dataset"],
)

cc_library(
    name = "catalog",
    srcs = ["catalog.cc"],
    hdrs = ["catalog.h"],
    deps = [":download"],
)

cc_library(
    name = "cifar",
    srcs = ["cifar.cc"],
    hdrs = ["cifar.h"],
    # For the vectorizer.
    copts = ["-O3"],
    deps = [
        ":dataset",
        ":pickle",
        ":unpack",
        "//base:status",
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
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "download",
    srcs = ["download.cc"],
    hdrs = ["download.h"],
    deps = [
        ":folder",
        ":http",
        ":unpack",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "folder",
    srcs = ["folder.cc"],
    hdrs = ["folder.h"],
    deps = [
        "//base:files",
        "@deps//:absl",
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
    ],
)

cc_library(
    name = "http",
    srcs = ["http.cc"],
    hdrs = ["http.h"],
    deps = [
        "//base:version",
        "@deps//:absl",
        "@deps//:curl",
    ],
)

cc_library(
    name = "idx",
    srcs = ["idx.cc"],
    hdrs = ["idx.h"],
    deps = [
        ":dataset",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "image",
    srcs = ["image.cc"],
    hdrs = ["image.h"],
    deps = [
        ":dataset",
        ":size_limit",
        ":unpack",
        "//base:status",
        "@deps//:absl",
        "@deps//:jpeg",
        "@deps//:png",
        "@images//:leptonica",
        "@images//:tiff",
    ],
)

cc_library(
    name = "image_folder",
    srcs = ["image_folder.cc"],
    hdrs = ["image_folder.h"],
    deps = [
        ":dataset",
        ":image",
        ":image_listing",
        ":resize",
        ":size_limit",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "image_listing",
    srcs = ["image_listing.cc"],
    hdrs = ["image_listing.h"],
    deps = [
        ":folder",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "layouts",
    srcs = ["layouts.cc"],
    hdrs = ["layouts.h"],
    deps = [
        ":catalog",
        ":cifar",
        ":dataset",
        ":folder",
        ":idx",
        ":size_limit",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "npy",
    srcs = ["npy.cc"],
    hdrs = ["npy.h"],
    deps = [
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "numpy_data",
    srcs = ["numpy_data.cc"],
    hdrs = ["numpy_data.h"],
    deps = [
        ":dataset",
        ":folder",
        ":numpy_split",
        ":size_limit",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "numpy_split",
    srcs = ["numpy_split.cc"],
    hdrs = ["numpy_split.h"],
    deps = [
        ":dataset",
        ":npy",
        ":size_limit",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "pickle",
    srcs = ["pickle.cc"],
    hdrs = ["pickle.h"],
    deps = [
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "public_data",
    srcs = ["public_data.cc"],
    hdrs = ["public_data.h"],
    deps = [
        ":catalog",
        ":dataset",
        ":digest",
        ":download",
        ":layouts",
        ":size_limit",
        "//base:status",
        "//base:text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "resize",
    srcs = ["resize.cc"],
    hdrs = ["resize.h"],
    deps = [":dataset"],
)

cc_library(
    name = "sample",
    srcs = ["sample.cc"],
    hdrs = ["sample.h"],
    additional_compiler_inputs = ["//data/sample"],
    deps = [
        ":catalog",
        ":dataset",
        ":idx",
        ":unpack",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "size_limit",
    srcs = ["size_limit.cc"],
    hdrs = ["size_limit.h"],
    visibility = USERS,
    deps = [
        "//base:files",
        "@deps//:absl",
    ],
)

cc_library(
    name = "test_files",
    testonly = True,
    hdrs = ["test_files.h"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//base:files",
        "//base:testing",
        "//base:text",
    ],
)

cc_library(
    name = "test_server",
    testonly = True,
    srcs = ["test_server.cc"],
    hdrs = ["test_server.h"],
    visibility = ["//tools/bootstrap_test:__pkg__"],
)

cc_library(
    name = "unpack",
    srcs = ["unpack.cc"],
    hdrs = ["unpack.h"],
    deps = [
        ":size_limit",
        "//base:files",
        "//base:status",
        "@deps//:absl",
        "@deps//:archive",
        "@deps//:zlib",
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
        ":cifar",
        ":download",
        ":folder",
        ":image",
        ":image_folder",
        ":load",
        ":numpy_data",
        ":public_data",
        ":size_limit",
        ":test_files",
        ":test_server",
        ":unpack",
        "//base:sha256",
        "//base:testing",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "batches_test",
    size = "small",
    srcs = ["batches_test.cc"],
    deps = [
        ":batches",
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
        ":sampler",
        "@deps//:gtest",
        "@deps//:gtest_main",
        "@torch",
    ],
)
