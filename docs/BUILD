exports_files(["settings.md"])

filegroup(
    name = "docs",
    srcs = glob(
        ["**"],
        exclude = ["BUILD"],
    ),
    visibility = ["//tools/install:__pkg__"],
)
