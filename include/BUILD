package(default_visibility = ["//visibility:public"])

# Declarations only. //:lockstep brings the code behind them too.
[cc_library(
    name = name,
    hdrs = ["lockstep/%s.h" % name],
    strip_include_prefix = ".",
    deps = deps,
) for name, deps in {
    "cli": [],
    "data_parallel": [
        ":defaults",
        ":error",
        "@torch",
    ],
    "defaults": [],
    "error": [],
    "kernels": [":model"],
    "layers": [":kernels"],
    "lockstep_comm": [],
    "model": ["@torch"],
    "registry": [":model"],
    "run": [
        ":defaults",
        ":error",
        "@torch",
    ],
}.items()]

filegroup(
    name = "headers",
    srcs = glob(["lockstep/*.h"]),
)
