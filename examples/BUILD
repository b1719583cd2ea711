load("//experiments:defs.bzl", "lockstep_experiment", "lockstep_study")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

[cc_binary(
    name = name,
    srcs = [name + ".cc"],
    # The time goes to LibTorch's own code, and this compiles sooner.
    copts = ["-O0"],
    deps = ["//:lockstep"],
) for name in [
    "char_transformer",
    "own_loop",
    "own_model",
    "regression",
]]

lockstep_experiment(
    name = "own_model_run",
    config = "own_model.toml",
    program = ":own_model",
)

lockstep_study(
    name = "own_model_study",
    data = ["own_model.toml"],
    program = ":own_model",
)

filegroup(
    name = "sources",
    srcs = glob(
        ["*"],
        exclude = ["BUILD"],
    ),
)

filegroup(
    name = "python",
    srcs = glob(["python/*.py"]),
    visibility = ["//visibility:public"],
)
