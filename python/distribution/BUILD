sh_binary(
    name = "wheel",
    srcs = ["wheel.sh"],
    visibility = ["//python:__pkg__"],
)

# An installation with the binding in it, of which the wheel takes a part.
sh_binary(
    name = "installation",
    srcs = ["installation.sh"],
    data = [
        "//python/native:libbinding.so",
        "//tools/install:parts",
    ],
)
