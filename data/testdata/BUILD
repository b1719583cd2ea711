filegroup(
    name = "testdata",
    testonly = True,
    srcs = glob([
        "**/*.gz",
        "**/*.npz",
        "**/*.xz",
        "formats/**",
    ]),
    visibility = [
        "//data:__pkg__",
        "//tests:__pkg__",
    ],
)
