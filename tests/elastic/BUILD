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

[sh_test(
    name = name,
    size = "large",
    srcs = [name + ".sh"],
    data = [
        "restless.toml",
        "setup.sh",
        ":restless",
        "//tests:libflipping.so",
        "//tests/library:run_worker",
        "//tools:lockstep",
    ],
    deps = ["//tests/library:checks"],
) for name in [
    "audit_test",
    "nodes_test",
    "one_host_test",
]]
