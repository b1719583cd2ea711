// Every setting of a run. A row gives it a field of Config, a TOML key, a flag, a line of --help, its checks, and its
// place in run folders and reports. Setting says what the columns mean.
//
//   SETTING(type, key, default, scope, role, value_name, help[, least[, most]])

GROUP("Model")
SETTING(std::string, model, "mlp", kCommand, kMathematics, "NAME",
        "mlp, resnet18, resnet34, resnet50, or a TorchScript FILE.pt")
SETTING(int64_t, classes, 0, kCommand, kMathematics, "N",
        "Outputs of the model; 0 takes the data's classes", 0, 1e6)
SETTING(int64_t, hidden, 128, kCommand, kMathematics, "N",
        "Width of the MLP's hidden layer", 1, 1e6)
SETTING(std::string, stem, "imagenet", kCommand, kMathematics, "imagenet|cifar",
        "A ResNet's first layer: 7x7 with pooling, or 3x3")
SETTING(double, dropout, 0, kCommand, kMathematics, "P",
        "Dropout before the last layer", 0, 0.99)
SETTING(bool, sync_batchnorm, false, kCommand, kMathematics, "",
        "BatchNorm statistics over all replicas")
SETTING(std::string, init, "", kCommand, kMathematics, "FILE",
        "Start from the weights in a safetensors file or a run's folder")

GROUP("Data")
SETTING(std::string, dataset, "mnist", kCommand, kMathematics, "NAME",
        "mnist, fashion-mnist, fashion-mnist-sample, cifar10, image-folder or numpy")
SETTING(std::string, data_dir, "", kCommand, kLocal, "DIR",
        "Where the data is; else LOCKSTEP_DATA, else it is downloaded")
SETTING(int64_t, image_size, 0, kCommand, kMathematics, "N",
        "Scale 8-bit images to NxN; 0 keeps their size", 0, 4096)
SETTING(std::string, array_layout, "auto", kCommand, kMathematics, "auto|channels-first|channels-last",
        "Where NumPy image arrays have their channels")
SETTING(bool, stream, false, kCommand, kLocal, "",
        "Read image folders and arrays batch by batch, even if they fit in memory")
SETTING(bool, reshuffle, defaults::kReshuffle, kAnyRun, kMathematics, "",
        "A new order each epoch, as with set_epoch")
SETTING(bool, normalize, false, kCommand, kMathematics, "",
        "Give each channel mean 0 and deviation 1")
SETTING(int64_t, crop_padding, 0, kCommand, kMathematics, "N",
        "Pad by N pixels and crop at random", 0, 127)
SETTING(double, resized_crop, 0, kCommand, kMathematics, "AREA",
        "Crop at random to at least this share of the area, and scale back; 0 does not", 0, 1)
SETTING(bool, flip, false, kCommand, kMathematics, "",
        "Mirror half of the images")

GROUP("Training")
SETTING(int64_t, replicas, 4, kAnyRun, kMathematics, "R",
        "Copies of the model, each with its own shard", 1, 65536)
SETTING(int64_t, batch_size, defaults::kBatchSize, kAnyRun, kMathematics, "N",
        "Samples in one replica's batch", 1)
SETTING(int64_t, accumulate, 1, kCommand, kMathematics, "N",
        "Batches whose gradients make one step", 1)
SETTING(int64_t, epochs, 10, kAnyRun, kLength, "N",
        "Passes over the data", 1)
SETTING(int64_t, max_steps, 0, kAnyRun, kLength, "N",
        "End the run after N steps, if its epochs last that long; 0 does not")
SETTING(int64_t, steps_per_epoch, 0, kAnyRun, kMathematics, "N",
        "End each epoch after N steps; 0 runs it whole")
SETTING(int64_t, seed, 0, kAnyRun, kMathematics, "N",
        "Seeds the weights, order, augmentation and dropout", 0, 4294967295.0)
SETTING(bool, eval, true, kCommand, kPlacement, "",
        "Test after each epoch")

GROUP("Optimizer")
SETTING(std::string, optimizer, "sgd", kCommand, kMathematics, "sgd|adamw",
        "The update rule")
SETTING(double, lr, 0.01, kCommand, kMathematics, "RATE",
        "Learning rate", 0, 1e38)
SETTING(double, momentum, 0, kCommand, kMathematics, "M",
        "SGD's momentum", 0, 0.9999)
SETTING(bool, nesterov, false, kCommand, kMathematics, "",
        "Nesterov momentum")
SETTING(double, weight_decay, 0, kCommand, kMathematics, "W",
        "Weight decay, on every parameter")
SETTING(double, beta1, 0.9, kCommand, kMathematics, "B",
        "AdamW's first decay rate", 0, 0.999999)
SETTING(double, beta2, 0.999, kCommand, kMathematics, "B",
        "AdamW's second decay rate", 0, 0.999999)
SETTING(double, epsilon, 1e-8, kCommand, kMathematics, "E",
        "AdamW's guard against division by zero", 1e-30, 1)
SETTING(double, clip_norm, 0, kCommand, kMathematics, "NORM",
        "Clip the mean gradient to this norm; 0 does not")
SETTING(bool, scale_lr, false, kCommand, kMathematics, "",
        "Multiply the learning rate by the number of replicas")
SETTING(double, warmup_epochs, 0, kCommand, kMathematics, "E",
        "Raise the learning rate linearly over the first E epochs")
SETTING(std::string, schedule, "constant", kCommand, kMathematics, "constant|step|cosine",
        "How the learning rate falls")
SETTING(int64_t, decay_every, 30, kCommand, kMathematics, "EPOCHS",
        "Length of one stair of the step schedule", 1)
SETTING(double, decay_factor, 0.1, kCommand, kMathematics, "F",
        "What each stair multiplies the learning rate by", 0, 1)

GROUP("Synchronization")
SETTING(std::string, strategy, defaults::kStrategy, kAnyRun, kPlacement, "ddp|horovod",
        "When gradients move")
SETTING(std::string, reduction, defaults::kReduction, kAnyRun, kMathematics, "ordered|native",
        "How they are added: in one fixed order, or by the plugin's all-reduce")
SETTING(std::string, compression, defaults::kCompression, kAnyRun, kMathematics, "none|fp16",
        "Send and add gradients in half precision")
SETTING(bool, shard_optimizer, false, kCommand, kPlacement, "",
        "Have each process keep and update only its part of the optimizer's state")
SETTING(double, bucket_mb, defaults::kBucketMb, kAnyRun, kPlacement, "MIB",
        "Size of ddp's buckets", 0, 1e6)
SETTING(double, fusion_threshold_mb, defaults::kFusionThresholdMb, kAnyRun, kPlacement, "MIB",
        "Size of horovod's fusion buffer", 0, 1e6)
SETTING(double, cycle_time_ms, defaults::kCycleTimeMs, kAnyRun, kPlacement, "MS",
        "Time between horovod's negotiations", 0, 1e6)

GROUP("Hardware")
SETTING(std::string, comm, defaults::kComm, kAnyRun, kPlacement, "PLUGIN",
        "auto, shm, gloo, mpi, nccl, or the path of a plugin")
SETTING(int64_t, processes, 0, kAnyRun, kPlacement, "P",
        "Processes that share the replicas; 0 chooses", 0, 65536)
SETTING(int64_t, threads, 0, kAnyRun, kPlacement, "N",
        "Compute threads of each process; 0 takes all cores if that changes no bit, and else one", 0, 1024)
SETTING(std::string, device, "auto", kAnyRun, kMathematics, "auto|cpu|cuda",
        "Where to compute")
SETTING(std::string, precision, "fp32", kCommand, kMathematics, "fp32|tf32|fp16|bf16",
        "Arithmetic of the forward and backward pass")
SETTING(bool, deterministic, defaults::kDeterministic, kAnyRun, kMathematics, "",
        "Use only GPU kernels that repeat bit for bit")
SETTING(bool, cuda_graph, false, kCommand, kPlacement, "",
        "Replay each step as one CUDA graph")
SETTING(std::string, interface, "", kAnyRun, kLocal, "NAME",
        "Network interface; else the one that leads to the master")
SETTING(double, timeout, defaults::kTimeout, kAnyRun, kLocal, "SECONDS",
        "How long a rank may be absent or silent", 1, 1e6)

GROUP("Run")
SETTING(std::string, name, "run", kAnyRun, kLocal, "TEXT",
        "Names the run in folders and reports; else the file's name")
SETTING(int64_t, checkpoint_every, 0, kAnyRun, kPlacement, "STEPS",
        "Checkpoint this often, besides each epoch")
SETTING(double, audit, 0, kAnyRun, kPlacement, "FRACTION",
        "Have another process compute this share of the steps again", 0, 1)
SETTING(int64_t, keep_checkpoints, defaults::kKeepCheckpoints, kAnyRun, kLocal, "N",
        "How many of the newest checkpoints stay", 1)
