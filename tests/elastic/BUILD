load("//tests:pytest.bzl", "pytest_test")

package(default_testonly = True)

cc_binary(
    name = "restless",
    srcs = ["restless.cc"],
    copts = ["-O0"],
    data = ["//comm_plugins"],
    deps = [
        "//models:layers",
        "//models:make_model",
        "//tools/cli",
        "@torch",
    ],
)

[pytest_test(
    name = name,
    size = "large",
    data = [
        "restless.toml",
        ":restless",
        "//tests:libflipping.so",
        "//tests/library:run_worker",
        "//tools:lockstep",
    ],
    tags = tags,
) for name, tags in {
    "audit_test": [],
    "gpus_test": [
        "exclusive",
        "gpu-double",
    ],
    "nodes_test": [],
    "one_host_test": [],
}.items()]
