filegroup(
    name = "testdata",
    testonly = True,
    srcs = glob([
        "**/*.gz",
        "**/*.npz",
        "**/*.xz",
    ]),
    visibility = ["//data:__pkg__"],
)
