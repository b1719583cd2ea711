load("@deps//:prefix.bzl", DEPS = "PREFIX")
load("@gloo//:build.bzl", GLOO = "ROOT")
load("@images//:prefix.bzl", IMAGES = "PREFIX")
load("@mpi//:build.bzl", MPI = "ROOT")
load("@torch//:build.bzl", "LOCKED", "WITH_CUDA", TORCH = "ROOT")

package(default_visibility = [
    "//python:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

exports_files(["relocate"])

LIBRARIES = [
    "//tools/cli:cli",
    "//trainers/api:data_parallel",
    "//trainers/api:run",
]

cc_library(
    name = "library",
    data = ["//comm_plugins"],
    visibility = ["//:__pkg__"],
    deps = LIBRARIES + ["//include:lockstep_comm"],
)

cc_binary(
    name = "liblockstep.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--no-undefined,-soname,liblockstep.so,--version-script=$(location exports.lds)"] + [
        # These pull the rest out of the archives: Main, DataParallel::Finish and Run::Finish.
        "-Wl,--undefined=_ZN8lockstep4MainEiPPc,--undefined=_ZN8lockstep12DataParallel6FinishEv",
        "-Wl,--undefined=_ZN8lockstep3Run6FinishEv",
    ],
    linkshared = True,
    deps = LIBRARIES,
)

genrule(
    name = "build_facts",
    outs = ["build_facts.sh"],
    cmd = "cat >$@ <<'END'\n%sEND" % "".join(["%s='%s'\n" % fact for fact in {
        "DEPS": DEPS,
        "GLOO": GLOO or "",
        "IMAGES": IMAGES,
        "MPI": MPI,
        "TORCH": TORCH,
        "TORCH_IS_LOCKED": int(LOCKED),
        "WITH_CUDA": int(WITH_CUDA),
    }.items()]),
)

# All that ./assemble reads.
filegroup(
    name = "parts",
    srcs = [
        "LockstepConfig.cmake.in",
        "LockstepConfigVersion.cmake.in",
        "assemble",
        "build_facts.sh",
        "install",
        "mpirun",
        "relocate",
        ":liblockstep.so",
        "//:LICENSE",
        "//:NOTICE",
        "//:README.md",
        "//comm_plugins",
        "//comm_plugins/conformance:lockstep-conformance",
        "//comm_plugins/example:example_plugin.c",
        "//data/sample:LICENSE",
        "//docs",
        "//examples:sources",
        "//experiments:pinned",
        "//include:headers",
        "//tools:lockstep",
        "//tools/cli/bench:direct_libraries",
    ],
)

[sh_binary(
    name = name,
    srcs = [name + ".sh"],
    data = [":parts"],
) for name in [
    "from_build",
    "package",
]]

sh_test(
    name = "install_test",
    size = "small",
    srcs = ["install_test.sh"],
    data = ["install"],
    deps = ["//tests/library:checks"],
)
