filegroup(
    name = "pinned",
    srcs = glob(["*.toml"]),
    visibility = ["//visibility:public"],
)
