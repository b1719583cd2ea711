exports_files([".clang-tidy"])

exports_files([
    "LICENSE",
    "NOTICE",
    "README.md",
])

# The library, for programs of your own.
alias(
    name = "lockstep",
    actual = "//tools/install:library",
    visibility = ["//visibility:public"],
)
