# Tests tagged `gpu` run on a GPU or on its double, and those tagged `gpu-double` only on the double.
load("@torch//:build.bzl", "WITH_CUDA")
load("//comm_plugins/kit:plugin.bzl", "only_if")
load("//tests:pytest.bzl", "pytest_test")

COMMAND = [
    "//experiments:pinned",
    "//tools:lockstep",
]

sh_test(
    name = "training_test",
    size = "large",
    srcs = ["training_test.sh"],
    data = COMMAND,
    tags = [
        "exclusive",
        "gpu",
    ],
    visibility = ["//tools/gpu:__pkg__"],
)

cc_test(
    name = "library_test",
    srcs = ["library_test.cc"],
    data = ["//comm_plugins"],
    tags = ["gpu"],
    target_compatible_with = only_if(WITH_CUDA),
    deps = [
        "//base:testing",
        "//comm/testing:ranks",
        "//models:layers",
        "//trainers/api:data_parallel",
        "//trainers/device:cuda_calls",
        "//trainers/sync:gradient_sync",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@torch",
        "@torch//:cudart",
    ],
)

cc_binary(
    name = "awkward_models",
    testonly = True,
    srcs = ["awkward_models.cc"],
    copts = ["-O0"],
    data = ["//comm_plugins"],
    target_compatible_with = only_if(WITH_CUDA),
    deps = [
        "//models:layers",
        "//models:make_model",
        "//tools/cli",
        "@torch",
    ],
)

cc_binary(
    name = "saving_program",
    testonly = True,
    srcs = ["saving_program.cc"],
    copts = ["-O0"],
    data = ["//comm_plugins"],
    target_compatible_with = only_if(WITH_CUDA),
    deps = [
        "//models:layers",
        "//trainers/api:data_parallel",
        "@torch",
    ],
)

pytest_test(
    name = "failures_test",
    size = "large",
    data = [
        ":awkward_models",
        ":saving_program",
        "//experiments:pinned",
        "//tools/gpu/double:run",
    ],
    tags = [
        "exclusive",
        "gpu-double",
    ],
)

pytest_test(
    name = "placements_test",
    size = "enormous",
    data = COMMAND,
    tags = [
        "exclusive",
        "gpu-double",
    ],
)
