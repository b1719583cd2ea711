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
    "torchscript_test": glob(["testdata/*.pt"]),
}.items()]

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
