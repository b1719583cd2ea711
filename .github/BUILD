sh_test(
    name = "workflows_test",
    size = "small",
    srcs = ["workflows_test.sh"],
    data = glob(["workflows/*.yml"]),
)
