package(default_visibility = ["//visibility:public"])

exports_files(["LICENSE"])

filegroup(
    name = "sample",
    srcs = glob(["*.gz"]),
)
