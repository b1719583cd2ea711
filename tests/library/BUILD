package(default_testonly = True)

PLUGINS = [
    "gloo",
    "mpi",
]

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

[sh_test(
    name = name,
    size = "large",
    srcs = ["run_placements_test.sh"],
    args = args + PLUGINS,
    data = [
        ":run_worker",
        "//tools:lockstep",
    ],
    tags = tags,
    deps = [":checks"],
) for name, args, tags in [
    (
        "run_placements_test",
        ["cpu"],
        [],
    ),
    (
        "run_placements_on_gpus_test",
        [
            "cuda",
            "nccl",
        ],
        [
            "exclusive",
            "gpu-double",
        ],
    ),
]]

[sh_test(
    name = name,
    srcs = [name + ".sh"],
    args = PLUGINS,
    data = data + ["//tools:lockstep"],
    deps = [":checks"],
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
