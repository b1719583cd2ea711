package(default_visibility = ["//visibility:public"])

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "packing",
    hdrs = ["packing.h"],
)

cc_library(
    name = "cgroups",
    srcs = ["cgroups.cc"],
    hdrs = ["cgroups.h"],
    deps = [
        ":files",
        "@deps//:absl",
    ],
)

cc_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    deps = [
        ":status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "encoding",
    srcs = ["encoding.cc"],
    hdrs = ["encoding.h"],
    deps = [
        ":status",
        "@deps//:absl",
        "@deps//:icu",
    ],
)

cc_library(
    name = "choice",
    hdrs = ["choice.h"],
    deps = [
        ":status",
        ":text",
        "@deps//:absl",
    ],
)

# tools/stamp writes the commit into Bazel's status file.
genrule(
    name = "commit",
    outs = ["commit.inc"],
    cmd = """awk '$$1 == "STABLE_COMMIT" { print "#define LOCKSTEP_COMMIT \\"" $$2 "\\"" }' bazel-out/stable-status.txt >$@""",
    stamp = True,
)

# Among the version's own files, it would be an input of all that depends on that, which each commit would then rebuild.
cc_library(
    name = "commit_header",
    textual_hdrs = ["commit.inc"],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "version",
    srcs = ["version.cc"],
    hdrs = ["version.h"],
    implementation_deps = [":commit_header"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":status",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "base_test",
    size = "small",
    srcs = ["base_test.cc"],
    deps = [
        ":files",
        ":sha256",
        ":testing",
        ":text",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "vectorized",
    hdrs = ["vectorized.h"],
)

cc_library(
    name = "stop_signals",
    srcs = ["stop_signals.cc"],
    hdrs = ["stop_signals.h"],
)

cc_library(
    name = "blob",
    srcs = ["blob.cc"],
    hdrs = ["blob.h"],
    deps = [
        ":files",
        ":status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "openmp_marker",
    hdrs = ["openmp_marker.h"],
)
