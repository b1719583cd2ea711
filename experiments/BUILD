load(":defs.bzl", "lockstep_experiment")

filegroup(
    name = "pinned",
    srcs = glob(["*.toml"]),
    visibility = ["//visibility:public"],
)

lockstep_experiment(name = "mlp_mnist_4gpu")

lockstep_experiment(name = "resnet50_4gpu")

lockstep_experiment(name = "resnet50_4gpu_tuned")

# Run it on both nodes, with --master-addr and each one's --node-rank.
lockstep_experiment(
    name = "resnet50_2x2gpu",
    config = "resnet50_4gpu.toml",
    flags = [
        "--nnodes=2",
        "--nproc-per-node=2",
    ],
)
