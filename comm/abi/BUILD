package(default_visibility = ["//visibility:public"])

exports_files(["lockstep_comm.h"])

cc_library(
    name = "abi",
    hdrs = ["lockstep_comm.h"],
)
