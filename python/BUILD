load("@gloo//:build.bzl", "WITH_GLOO")
load("@pytorch//:prefix.bzl", "PREFIX")
load("@torch//:build.bzl", "LOCKED", "WITH_CUDA")
load("//comm_plugins/kit:plugin.bzl", "only_if")

exports_files(["start"])

BUILD_FOLDER = "lockstep/builds/torch-2.10.0-cpu/"

# The native files for the locked PyTorch, where the wheel would have them.
NATIVE_FILES = {
    "//python/native:libbinding.so": "lib/libbinding.so",
    "//tools:lockstep": "bin/lockstep",
} | {
    "//experiments:" + name: "share/lockstep/experiments/" + name
    for name in [
        "mlp_mnist_4gpu.digests.json",
        "mlp_mnist_4gpu.toml",
        "resnet50_4gpu.digests.json",
        "resnet50_4gpu.toml",
    ]
} | {
    "//comm_plugins/%s:liblockstep_%s.so" % (name, name): "lib/lockstep/liblockstep_%s.so" % name
    for name in [
        "mpi",
        "shm",
    ] + (["gloo"] if WITH_GLOO else [])
}

genrule(
    name = "native_files",
    srcs = NATIVE_FILES.keys(),
    outs = [BUILD_FOLDER + path for path in NATIVE_FILES.values()],
    cmd = ";".join(["cp $(location %s) $(RULEDIR)/%s%s" % (label, BUILD_FOLDER, path) for label, path in NATIVE_FILES.items()]),
    target_compatible_with = only_if(LOCKED and not WITH_CUDA),
)

filegroup(
    name = "checks",
    srcs = glob(["lockstep_checks/*.py"]),
    visibility = ["//tools/benchmark:__pkg__"],
)

filegroup(
    name = "package",
    srcs = glob(["lockstep/**/*.py"]) + [
        "_lockstep_build.py",
        ":checks",
        ":native_files",
    ],
    visibility = ["//visibility:public"],
)

# The locked PyTorch's Python, in which `import lockstep` works.
sh_binary(
    name = "python",
    srcs = ["start"],
    args = [PREFIX],
    data = [":package"],
    visibility = ["//visibility:public"],
)

alias(
    name = "wheel",
    actual = "//python/distribution:wheel",
)
