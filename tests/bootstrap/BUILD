cc_test(
    name = "bootstrap_test",
    size = "small",
    srcs = ["bootstrap_test.cc"],
    data = [
        "curl_double",
        "micromamba_double",
        "//third_party/conda:lib.sh",
    ],
    deps = [
        "//base:sha256",
        "//data:test_files",
        "//data/sources:test_server",
        "@deps//:gtest",
        "@deps//:gtest_main",
    ],
)
