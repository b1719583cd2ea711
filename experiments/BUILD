load(":defs.bzl", "lockstep_experiment", "lockstep_study")

exports_files(glob([
    "*.json",
    "*.sh",
    "*.toml",
]))

filegroup(
    name = "pinned",
    srcs = glob([
        "*.json",
        "*.toml",
    ]),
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

lockstep_study(name = "quickstart")

lockstep_study(
    name = "mlp_mnist_ddp_vs_horovod",
    data = ["mlp_mnist_4gpu.toml"],
)

lockstep_study(
    name = "mlp_mnist_plugins",
    data = ["mlp_mnist_4gpu.toml"],
)

lockstep_study(
    name = "mlp_mnist_scaling",
    data = ["mlp_mnist_4gpu.toml"],
)

lockstep_study(
    name = "resnet50_ddp_vs_horovod",
    data = ["resnet50_4gpu.toml"],
)

lockstep_study(
    name = "resnet50_plugins",
    data = ["resnet50_4gpu.toml"],
)
