load("//tests:pytest.bzl", "pytest_test")

package(default_testonly = True)

sh_library(
    name = "checks",
    srcs = ["checks.sh"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
)

cc_binary(
    name = "data_parallel_worker",
    srcs = ["data_parallel_worker.cc"],
    copts = ["-O0"],
    deps = ["//:lockstep"],
)

cc_binary(
    name = "run_worker",
    srcs = ["run_worker.cc"],
    copts = ["-O0"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//:lockstep"],
)

[pytest_test(
    name = name,
    size = "large",
    src = "run_placements_test.py",
    data = [
        ":run_worker",
        "//tools:lockstep",
    ],
    env = {"TEST_DEVICE": device},
    tags = tags,
) for name, device, tags in [
    (
        "run_placements_test",
        "cpu",
        [],
    ),
    (
        "run_placements_on_gpus_test",
        "cuda",
        [
            "exclusive",
            "gpu-double",
        ],
    ),
]]

[pytest_test(
    name = name,
    data = data + ["//tools:lockstep"],
) for name, data in {
    "data_parallel_test": [":data_parallel_worker"],
    "examples_test": [
        "//examples:own_loop",
        "//examples:own_model",
        "//examples:sources",
    ],
    "run_examples_test": [
        "//:LICENSE",
        "//examples:char_transformer",
        "//examples:regression",
    ],
    "run_test": glob(["testdata/run_v1/**"]) + [
        ":run_worker",
        "//tests:run_v1",
    ],
    "torchscript_test": glob(["testdata/*.pt"]),
}.items()]

sh_test(
    name = "exports_test",
    size = "small",
    srcs = ["exports_test.sh"],
    args = ["$(NM)"],
    data = [
        "testdata/released_exports.txt",
        "//include:headers",
        "//tools/install:liblockstep.so",
        "@bazel_tools//tools/cpp:current_cc_toolchain",
    ],
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    deps = [":checks"],
)

cc_binary(
    name = "logits",
    srcs = ["logits.cc"],
    copts = ["-O0"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//models:make_model",
        "//models/io:weights",
        "@torch",
    ],
)
