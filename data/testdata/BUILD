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
        "//tools/tests:__pkg__",
    ],
)
