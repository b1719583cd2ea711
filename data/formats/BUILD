package(default_visibility = ["//data:__subpackages__"])

cc_library(
    name = "cifar",
    srcs = ["cifar.cc"],
    hdrs = ["cifar.h"],
    # For the vectorizer.
    copts = ["-O3"],
    deps = [
        ":pickle",
        ":unpack",
        "//base:status",
        "//data:dataset",
        "@deps//:absl",
    ],
)

cc_library(
    name = "idx",
    srcs = ["idx.cc"],
    hdrs = ["idx.h"],
    deps = [
        ":unpack",
        "//base:status",
        "//data:dataset",
        "@deps//:absl",
    ],
)

cc_library(
    name = "image",
    srcs = ["image.cc"],
    hdrs = ["image.h"],
    deps = [
        ":unpack",
        "//base:status",
        "//data:dataset",
        "//data:size_limit",
        "@deps//:absl",
        "@deps//:jpeg",
        "@deps//:png",
        "@images//:leptonica",
        "@images//:tiff",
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
    name = "resize",
    srcs = ["resize.cc"],
    hdrs = ["resize.h"],
    deps = ["//data:dataset"],
)

cc_library(
    name = "unpack",
    srcs = ["unpack.cc"],
    hdrs = ["unpack.h"],
    deps = [
        "//base:blob",
        "//base:status",
        "//data:size_limit",
        "@deps//:absl",
        "@deps//:archive",
        "@deps//:zlib",
    ],
)
