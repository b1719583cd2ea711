exports_files(["settings.md"])

filegroup(
    name = "docs",
    srcs = glob(
        ["**"],
        exclude = ["BUILD"],
    ),
    visibility = ["//tools/install:__pkg__"],
)

filegroup(
    name = "results",
    srcs = ["results.md"] + glob(["resnet50/*"]),
    visibility = ["//tests:__pkg__"],
)
