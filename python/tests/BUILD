load("@frameworks//:prefix.bzl", FRAMEWORKS = "PREFIX")
load("@pytorch//:prefix.bzl", "PREFIX")

[sh_test(
    name = name,
    size = "large",
    srcs = ["//python:start"],
    args = [
        PREFIX,
        "python/tests/%s.py" % name,
    ],
    data = data + [
        name + ".py",
        "programs_for_test.py",
        "start_up/sitecustomize.py",
        "//python:package",
        "//tests:jobs.py",
    ],
) for name, data in {
    "backend_test": [],
    "checks_test": [],
    "compile_test": [],
    "data_test": ["frozen_v2.tar.xz"],
    "examples_test": [
        "//data/sample",
        "//examples:python",
        "//experiments:pinned",
    ],
    "horovod_test": [],
    "loop_test": glob(["run_v1/**"]),
    "optimize_test": [],
    "promise_test": ["//:README.md"],
    "resume_test": [],
    "run_test": [],
    "shard_test": ["parts_v3.tar.xz"],
    "variables_test": [],
}.items()]

[sh_test(
    name = name,
    size = "large",
    srcs = ["//python:start"],
    args = [
        FRAMEWORKS,
        "python/tests/%s.py" % name,
    ],
    data = [
        name + ".py",
        "frameworks_for_test.py",
        "programs_for_test.py",
        "start_up/sitecustomize.py",
        "//python:package",
        "//tests:jobs.py",
    ],
) for name in [
    "accelerate_test",
    "lightning_test",
    "transformers_test",
]]
