package(default_visibility = [
    "//data:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "catalog",
    srcs = ["catalog.cc"],
    hdrs = ["catalog.h"],
    deps = [":download"],
)

cc_library(
    name = "download",
    srcs = ["download.cc"],
    hdrs = ["download.h"],
    deps = [
        ":folder",
        ":http",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//data/formats:unpack",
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
    name = "image_folder",
    srcs = ["image_folder.cc"],
    hdrs = ["image_folder.h"],
    deps = [
        ":image_listing",
        "//base:status",
        "//data:dataset",
        "//data:image_source",
        "//data:size_limit",
        "//data/formats:image",
        "//data/formats:resize",
        "//data/formats:unpack",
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
        ":folder",
        "//base:status",
        "//data:dataset",
        "//data:size_limit",
        "//data/formats:cifar",
        "//data/formats:idx",
        "//data/formats:unpack",
        "@deps//:absl",
    ],
)

cc_library(
    name = "numpy_data",
    srcs = ["numpy_data.cc"],
    hdrs = ["numpy_data.h"],
    deps = [
        ":folder",
        ":numpy_split",
        "//base:status",
        "//data:dataset",
        "//data:image_source",
        "//data:size_limit",
        "//data/formats:unpack",
        "@deps//:absl",
    ],
)

cc_library(
    name = "numpy_split",
    srcs = ["numpy_split.cc"],
    hdrs = ["numpy_split.h"],
    deps = [
        "//base:status",
        "//data:dataset",
        "//data:image_source",
        "//data:size_limit",
        "//data/formats:npy",
        "//data/formats:unpack",
        "@deps//:absl",
    ],
)

cc_library(
    name = "public_data",
    srcs = ["public_data.cc"],
    hdrs = ["public_data.h"],
    deps = [
        ":catalog",
        ":download",
        ":layouts",
        "//base:status",
        "//base:text",
        "//data:dataset",
        "//data:digest",
        "//data:size_limit",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sample",
    srcs = ["sample.cc"],
    hdrs = ["sample.h"],
    additional_compiler_inputs = ["//data/sample"],
    deps = [
        ":catalog",
        "//base:status",
        "//data:dataset",
        "//data/formats:idx",
        "//data/formats:unpack",
        "@deps//:absl",
    ],
)

cc_library(
    name = "test_server",
    testonly = True,
    srcs = ["test_server.cc"],
    hdrs = ["test_server.h"],
)
