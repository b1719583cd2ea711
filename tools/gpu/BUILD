sh_binary(
    name = "acceptance",
    srcs = ["start"],
)

test_suite(
    name = "training_test",
    tests = ["//tools/gpu/tests:training_test"],
)
