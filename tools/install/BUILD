load("@deps//:prefix.bzl", DEPS = "PREFIX")
load("@gloo//:build.bzl", GLOO = "ROOT")
load("@images//:prefix.bzl", IMAGES = "PREFIX")
load("@mpi//:build.bzl", MPI = "ROOT")
load("@torch//:build.bzl", "LOCKED", "WITH_CUDA", TORCH = "ROOT")

package(default_visibility = ["//tools:__subpackages__"])

exports_files(["relocate"])

PUBLIC_HEADERS = {
    "cli.h": "//tools:cli.h",
    "data_parallel.h": "//trainers:data_parallel.h",
    "kernels.h": "//models/kernels:kernels.h",
    "layers.h": "//models:layers.h",
    "lockstep_comm.h": "//comm/abi:lockstep_comm.h",
    "model.h": "//models:model.h",
    "registry.h": "//models:registry.h",
}

# Users see one flat folder, whatever package a header lives in.
[genrule(
    name = "public_" + name.replace(".", "_"),
    srcs = [source],
    outs = ["include/lockstep/" + name],
    cmd = """sed -E -e 's,^#include "[a-z_]+/([a-z_]+/)*,#include "lockstep/,' \
        -e 's,\\b(MODELS_KERNELS|MODELS|TOOLS|TRAINERS)_([A-Z_]+_H_)$$,LOCKSTEP_\\2,' $< >$@""",
) for name, source in PUBLIC_HEADERS.items()]

HEADERS = ["include/lockstep/" + name for name in PUBLIC_HEADERS]

LIBRARIES = [
    "//tools:cli",
    "//trainers:data_parallel",
]

cc_library(
    name = "library",
    hdrs = HEADERS,
    data = ["//comm_plugins"],
    includes = ["include"],
    visibility = ["//:__pkg__"],
    deps = LIBRARIES,
)

cc_binary(
    name = "liblockstep.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--no-undefined,-soname,liblockstep.so,--version-script=$(location exports.lds)"] + [
        # These two pull the rest out of the archives: Main, and DataParallel::Finish.
        "-Wl,--undefined=_ZN8lockstep4MainEiPPc,--undefined=_ZN8lockstep12DataParallel6FinishEv",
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
    srcs = HEADERS + [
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
        "//comm_plugins",
        "//comm_plugins/conformance:lockstep-conformance",
        "//comm_plugins/example:example_plugin.c",
        "//data/sample:LICENSE",
        "//examples:sources",
        "//experiments:pinned",
        "//tools:lockstep",
        "//tools/bench:direct_libraries",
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
    deps = ["//tools/library_test:checks"],
)
